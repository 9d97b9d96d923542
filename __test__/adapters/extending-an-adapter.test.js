'use strict';

const { MemoryAdapter, PostgresAdapter, RedisAdapter, SqliteAdapter } = require('../..');
const { createIdempotencyStore } = require('../..');
const { SECRET, defer, never, open, refused } = require('../support');

const counting = (Adapter) =>
  class extends Adapter {
    calls = 0;

    reserve(...args) {
      this.calls++;
      return super.reserve(...args);
    }
  };

const BUILDERS = {
  sqlite: [SqliteAdapter, ({ place }, options) => [{ path: place.file, ...options }]],
  ioredis: [
    RedisAdapter,
    ({ client, place }, options) => [client, { keyPrefix: place.name, ...options }],
  ],
  postgres: [
    PostgresAdapter,
    ({ client, place }, options) => [client, { table: `${place.name}_2`, ...options }],
  ],
};

describe.each(Object.keys(BUILDERS))('a subclass of the %s adapter', (kind) => {
  test.each([true, false])('shares sealed records with it, with hashKeys %s', async (hashKeys) => {
    const opened = await open(kind === 'sqlite' ? 'memory' : kind);
    await opened.client?.query?.(PostgresAdapter.schemaSql(`${opened.place.name}_2`));
    const [Adapter, argumentsOf] = BUILDERS[kind];
    const subclassed = new (counting(Adapter))(...argumentsOf(opened, { hashKeys }));
    const stores = [new Adapter(...argumentsOf(opened, { hashKeys })), subclassed].map((adapter) =>
      createIdempotencyStore({ adapter, secret: SECRET, requireSealed: true }),
    );
    for (const store of stores) defer(store.close);

    for (const [at, writer] of stores.entries()) {
      const [ref, reader] = [{ key: `key-${at}`, fingerprint: 'a' }, stores[1 - at]];
      const { token } = await writer.reserve(ref);
      await refused(reader.execute({ ...ref, fingerprint: 'b' }, never), 'KEY_MISMATCH');
      await writer.complete(ref, token, at);
      expect((await reader.execute(ref, never)).value).toBe(at);
      expect((await reader.inspect(ref)).state).toBe('completed');
    }
    expect(subclassed.calls).toBe(3);
  });
});

test.each(['resolve', 'list'])('a subclass that overrides only %s has it called', async (name) => {
  const called = jest.fn();
  const adapter = new (class extends MemoryAdapter {
    resolve(...args) {
      return (called(), super.resolve(...args));
    }
  })();
  if (name === 'list') {
    adapter.resolve = MemoryAdapter.prototype.resolve;
    adapter.list = () => (called(), []);
  }
  const { store } = await open('memory', { adapter });
  await store.execute({ key: 'k' }, () => new Map());
  expect(await store.resolve({ key: 'k' }, 1)).toBe(true);
  await store.list().next();
  expect(called).toHaveBeenCalledTimes(1);
});
