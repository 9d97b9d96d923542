// Compiles with no @types package at all. Each name here is also tenant-idempotency's.

import {
  IdempotencyError,
  IdempotencyInFlightError,
  InvalidIdempotencyKeyError,
  MemoryAdapter,
  PostgresAdapter,
  RedisAdapter,
  createIdempotencyStore,
  httpIdempotency,
  type ExecuteResult,
  type HttpIdempotencyOptions,
  type HttpRequest,
  type HttpResponse,
  type IdempotencyStore,
  type IdempotencyStoreOptions,
  type KeyRef,
  type NextFunction,
  type PostgresAdapterOptions,
  type PostgresLikeClient,
  type RedisAdapterOptions,
  type RedisLikeClient,
  type ReserveResult,
  type ResultMetadata,
  type StorageAdapter,
} from 'oncekey';

declare const console: { log(text: string): void };

class Extended extends MemoryAdapter {
  override release(key: string, token: string) {
    return super.release(key, token);
  }
}

const inner = new Extended();
const adapter: StorageAdapter = {
  reserve: (key, expiresAt): Promise<ReserveResult> => inner.reserve(key, expiresAt),
  complete: (key, token, value, metadata, expiresAt) =>
    inner.complete(key, token, value, metadata, expiresAt),
  release: (key, token) => inner.release(key, token),
};
const options: IdempotencyStoreOptions = { adapter, ttlMs: 60_000 };
const store: IdempotencyStore = createIdempotencyStore(options);
const ref: KeyRef = { key: 'k', scope: 'acme' };
const metadata: ResultMetadata = { statusCode: 201 };

export const remote = (redis: RedisLikeClient, pool: PostgresLikeClient): StorageAdapter[] => [
  new RedisAdapter(redis, { keyPrefix: 'a:' } satisfies RedisAdapterOptions),
  new PostgresAdapter(pool, { table: 'a' } satisfies PostgresAdapterOptions),
];
export const errors: IdempotencyError[] = [
  new IdempotencyInFlightError('k'),
  new InvalidIdempotencyKeyError('m'),
];
const httpOptions: HttpIdempotencyOptions = { scope: (req) => String(req.headers.tenant) };
export const guard: (req: HttpRequest, res: HttpResponse, next: NextFunction) => Promise<void> =
  httpIdempotency(store, httpOptions);

// @ts-expect-error An option's type is checked.
export const wrong = () => createIdempotencyStore({ ttlMs: '1' });

await store.execute(ref, async () => ({ id: 1 }), metadata);
const replay: ExecuteResult<{ id: number }> = await store.execute(ref, () => ({ id: 2 }));
console.log(replay.cached && replay.value.id === 1 ? 'ok' : 'ran twice');
