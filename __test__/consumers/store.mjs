import { SqliteAdapter, createIdempotencyStore } from 'oncekey';

const store = createIdempotencyStore({
  adapter: new SqliteAdapter({ path: 'keys.db', seal: false }),
});
await store.execute({ key: 'k', scope: 'acme' }, () => 1);
export default store;
