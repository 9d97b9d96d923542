export type IdempotencyErrorCode =
  | 'IDEMPOTENCY_KEY_MISSING'
  | 'IDEMPOTENCY_KEY_INVALID'
  | 'IDEMPOTENCY_BODY_UNAVAILABLE'
  | 'IDEMPOTENCY_IN_FLIGHT'
  | 'IDEMPOTENCY_OUTCOME_UNKNOWN'
  | 'IDEMPOTENCY_RESULT_UNAVAILABLE'
  | 'IDEMPOTENCY_REQUEST_TOO_LARGE'
  | 'IDEMPOTENCY_KEY_MISMATCH'
  | 'IDEMPOTENCY_CALLER_MISMATCH'
  | 'IDEMPOTENCY_RECORD_UNREADABLE'
  | 'IDEMPOTENCY_NOT_COMMITTED'
  | 'IDEMPOTENCY_STORE_UNAVAILABLE';

/**
 * A refused call. `instanceof` holds across two copies of the package. Misuse, such as a wrong
 * option, is a `TypeError` instead.
 */
export class IdempotencyError extends Error {
  constructor(message: string, code: string);
  readonly code: IdempotencyErrorCode | (string & {});
  /** The status that a guard would answer with. */
  readonly httpStatus: number;
  /**
   * With `IDEMPOTENCY_STORE_UNAVAILABLE`, the cause. The events `store_failure` and `save_failed`
   * have it too.
   *
   * - `TIMEOUT`: the store did not answer within `storeTimeoutMs`.
   * - `BACKLOG`: 100,000 reservations wait to be given back. It clears when the store answers.
   * - `CLOSED`: `close()` has been called, or your pool or client has been ended.
   * - `MEMORY_FULL`: the memory store has reached `maxBytes`.
   * - `RECORD_TOO_LARGE`: it does not fit a MongoDB document or a DynamoDB item.
   * - `ROW_LOCKED`: another transaction has locked the key's row.
   * - `TRANSACTION_OPEN`, `RECORD_GONE`: it is not known whether a `saveIn` committed. The first
   *   also means that a transaction is open on a lone client, or that a pool's hook left one open.
   * - `CONTENDED`: the key's row kept changing. Retry.
   * - `CONNECTION_LIMIT`: the server has no room for a connection of oncekey's.
   * - `POOL_BUSY`: other `transaction` calls held the pool's connections for too long.
   * - `ROLLED_BACK`: Postgres answered a `transaction`'s COMMIT with a rollback.
   * - `SQLITE_BUSY`: the database is locked, or a transaction is open on a `dbStore`'s handle.
   * - `SQLITE_FULL`, `SQLITE_IOERR`: the disk is full or failing.
   * - `SQLITE_READONLY`, `SQLITE_CANTOPEN`: the file cannot be written or opened, or has no WAL.
   * - `SQLITE_CORRUPT`, `SQLITE_NOTADB`: the file is damaged, or is no database.
   * - `SQLITE_FOREIGN`: oncekey did not create this file. Use `dbStore` for it.
   * - `SQLITE_QUEUE_FULL`, `SQLITE_ERROR`: the adapter's queue is full or closed, or anything else.
   * - `ADAPTER_REPLY`: a custom adapter or a Redis client gave a malformed reply.
   * - Your client's own code, such as `ECONNREFUSED`, `42P01` or `OOM`. If it had none, `UNKNOWN`,
   *   and `cause` has its message.
   */
  readonly reason?: string;
}

/** Another caller holds the key. */
export class IdempotencyInFlightError extends IdempotencyError {
  /** The key is not kept, so that it cannot reach a log. */
  constructor(key?: string);
  /** What is left of the owner's lease, for a queue to delay its job by. */
  readonly retryAfterMs: number;
  /** With `statusCode` and `headers`, it makes a framework answer 409 when a route throws this. */
  readonly status: 409;
  readonly statusCode: 409;
  readonly headers: { 'Retry-After': string };
}

/** The key or scope is malformed. */
export class InvalidIdempotencyKeyError extends IdempotencyError {
  constructor(message: string);
}

/**
 * The `code` of a process warning whose name is `OncekeyWarning`. Most are raised once for a store
 * or a guard.
 */
export type WarningCode =
  /**
   * Calls are refused because the store failed. Like the next three, it is raised only if nobody
   * listens to events.
   */
  | 'IDEMPOTENCY_STORE_FAILURE'
  /** An answer was given and not stored. Check the store. */
  | 'IDEMPOTENCY_SAVE_FAILED'
  /** Set `maxRunMs` above your slowest handler, and check that the store was reachable. */
  | 'IDEMPOTENCY_LEASE_LOST'
  /** A SQLite store has no secret. Pass one, or `seal: false` if that is meant. */
  | 'IDEMPOTENCY_PLAINTEXT_FALLBACK'
  /** `PostgresAdapter` has a lone `pg.Client`. Pass a Pool. */
  | 'IDEMPOTENCY_SHARED_CONNECTION'
  /** Authenticated users share keys, so two who pick the same one collide. Pass `scope`. */
  | 'IDEMPOTENCY_SCOPE_MISSING'
  /** A ref has `scope: undefined`. Leave the member out if the key is meant to be shared. */
  | 'IDEMPOTENCY_SCOPE_UNDEFINED'
  /**
   * An earlier guard with other options handles the request, `maxRequestBytes` is on a guard that
   * reads no body, or a ref has a member such as `ttlMS`.
   */
  | 'IDEMPOTENCY_OPTION_IGNORED'
  /** `keep()`, `release()` or `abandon()` came after its key was settled. */
  | 'IDEMPOTENCY_ALREADY_SETTLED'
  /** A route sent another status, body or `Location` than it gave to `saveIn`. */
  | 'IDEMPOTENCY_ANSWER_DIFFERS'
  /** `storeResponse` threw or was async, so the response was stored. `detail` has the stack. */
  | 'IDEMPOTENCY_STORE_RESPONSE_THREW'
  /**
   * A handler threw with no framework to catch it. Its client gets a 500, or a closed connection.
   */
  | 'IDEMPOTENCY_HANDLER_THREW'
  /** A route answered with a success, and its `saveIn` ended in this error. Or a Nest event was refused. */
  | IdempotencyErrorCode
  | 'IDEMPOTENCY_INVALID_ARGUMENT';
