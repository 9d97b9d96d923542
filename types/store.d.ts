import type { OperableAdapter, SqliteLikeDatabase, StorageAdapter } from './adapters';
import type { SavedResponse } from './http';
import type {
  CheckProblem,
  Entry,
  EntryId,
  ForgetScopeResult,
  Inspection,
  ListFilter,
} from './operations';
import type { ResumeContext, Step } from './steps';
import type { JsonForm, WrapOptions, Wrapped } from './wrap';

export type ResultMetadata = Record<string, unknown>;

/** 32 bytes or more. In a list, the first secret writes and all of them read. */
export type Secret = string | Uint8Array | ReadonlyArray<string | Uint8Array>;

/** Names one operation. */
export interface KeyRef {
  /** 1 to 255 UTF-16 units, with no NUL or lone surrogate. */
  key: string;
  /**
   * Usually the tenant or user. Up to 255 units. `null` is refused, and so is a scope that spells
   * `undefined`, `null`, `NaN` or `[object Object]`, alone or as a part. Default: unscoped.
   */
  scope?: string;
  /**
   * Bytes, a string or a JSON value, in any key order. A retry with another one is refused. If
   * either call has none, they are not compared. An instance counts by its members, getters and
   * `toJSON`. A Map, a Set, NaN or an object that shows nothing is misuse.
   */
  fingerprint?: unknown;
  /** How long this record is kept. Default: the store's `ttlMs`. */
  ttlMs?: number;
}

/** A `KeyRef` as it comes from a request. A key that is not a string is refused. */
export interface Ref {
  key: string | string[] | null | undefined;
  /** `42` and `'42'` are one scope. */
  scope?: string | number;
  fingerprint?: unknown;
  ttlMs?: number;
}

export interface IdempotencyEvent {
  type:
    | 'idempotency.run'
    | 'idempotency.replay'
    | 'idempotency.conflict'
    | 'idempotency.mismatch'
    | 'idempotency.takeover'
    | 'idempotency.outcome_unknown'
    | 'idempotency.result_unavailable'
    | 'idempotency.kept_failure'
    | 'idempotency.lease_lost'
    | 'idempotency.store_failure'
    | 'idempotency.save_failed'
    | 'idempotency.unseal_failed'
    | 'idempotency.plaintext_fallback'
    | 'idempotency.empty_body_fingerprint'
    | 'idempotency.evicted';
  /** SHA3-512 of the scope and key, in hex: the row's key where `hashKeys` is on. */
  keyHash?: string;
  /** A constant that names the cause, such as `TIMEOUT`. */
  reason?: string;
}

/** What it throws or rejects with is ignored. */
export type EventListener = (event: IdempotencyEvent) => unknown;

export interface IdempotencyStoreOptions {
  /** Default: `new MemoryAdapter()`. */
  adapter?: StorageAdapter | OperableAdapter;
  /** How long a result is replayed, and an abandoned key remembered. Default: 24 hours. */
  ttlMs?: number;
  /** The lease: how long a reservation blocks duplicates unless it is renewed. Default: 60 s. */
  inFlightTtlMs?: number;
  /** How long a running handler's lease is renewed. Default: `inFlightTtlMs` if set, else 15 min. */
  maxRunMs?: number;
  /**
   * How long a duplicate waits for the first result before it is refused. Waiters form a line in
   * each process: the first is woken by an owner there, or polls. If the key is freed, one takes
   * it. Default: 0.
   */
  waitMs?: number;
  /** What a retry does when the first owner has vanished. Default: `'retry'`. */
  onAbandoned?: 'retry' | 'reject';
  /**
   * The deadline for each call to the store. A blocked event loop uses up only an eighth of it.
   * Default: 5 s.
   */
  storeTimeoutMs?: number;
  /** Seals records in every store but memory. Default: the adapter's, or none. */
  secret?: Secret;
  /** Refuses records that are not sealed and bound to their row. Default: false. */
  requireSealed?: boolean;
  /** Default: none. Events also go to the diagnostics channel `oncekey`. */
  onEvent?: EventListener;
}

type Signal = typeof globalThis extends { AbortSignal: { prototype: infer Global } }
  ? Global
  : { readonly aborted: boolean };

/** A method by its name alone, since each client has its own overloads and generics. */
type Method = (...args: any[]) => unknown;

/**
 * The open transaction of pg or mysql2 (a connection after BEGIN) or TypeORM, postgres.js, Kysely, Drizzle, Knex,
 * Prisma or Sequelize, or MongoDB's `ClientSession`, in that order. Anything with a `query(text, values)` like pg's will do.
 */
export type UserTransaction =
  | { query: Method }
  | { unsafe: Method }
  | { executeQuery: Method }
  | { execute: Method; rollback: Method }
  | { raw: Method }
  | { $queryRawUnsafe: Method }
  | { afterCommit: Method }
  | { inTransaction: Method };

export interface HandlerContext {
  /** An earlier owner vanished or was interrupted, and may have done work. Check before you act again. */
  readonly recovered: boolean;
  /** One effect of several, which a retry does not repeat. `store.transaction` has none. */
  readonly step: Step;
  /** Aborts when the lease is lost. */
  readonly signal: Signal;
  /** Says that the side effect has happened: from now on, a failure does not free the key. */
  readonly keep: () => void;
  /**
   * Says that it may have happened, as after a provider's timeout. A failure then stores nothing
   * and does not free the key: its lease runs out, as after a crash.
   */
  readonly abandon: () => void;
  /**
   * Writes the record through your open transaction, so that it commits with your writes or not at
   * all. Await it last, in the outermost transaction, and end that before you return. A retry loop
   * may call it again after a rollback.
   *
   * If it is refused, the transaction cannot commit. On MySQL a read-only one takes its place, and
   * on MongoDB a write in it is made to fail, so the server's log may show a failed `SET
   * TRANSACTION` or a duplicate key. An answer that is too large for the store commits as
   * result-unavailable.
   */
  readonly saveIn: <T>(tx: UserTransaction, value: T) => Promise<T>;
  /**
   * The same for a transaction on the SQLite handle of a `dbStore`. A second call in one
   * transaction rolls that back. To stop a replaced owner, oncekey makes its COMMIT fail on a
   * foreign key of a temporary table, and turns `foreign_keys` on for that time.
   */
  readonly saveInSync: <T>(db: SqliteLikeDatabase, value: T) => T;
}

/** A replay's `value` is a fresh copy of what JSON made of the first. Check `cached` to tell them apart. */
export type ExecuteResult<T> = ResultDetails &
  ({ value: T; cached: false } | { value: JsonForm<T>; cached: true });

interface ResultDetails {
  /** On a replay, the first call's metadata. */
  metadata?: ResultMetadata;
  /** Present if this call took over from an owner that vanished. */
  recovered?: boolean;
  /**
   * Present if another owner took over, or `signal` was used and aborted. A late owner whom nobody
   * replaced still stores its result.
   */
  leaseLost?: boolean;
  /** Present if the value is not stored yet, or the store has refused it. See `flush`. */
  unsaved?: boolean;
}

export type ReserveResult =
  | { outcome: 'reserved'; token: string; recovered?: boolean }
  | {
      outcome: 'in_flight';
      /** Only from an adapter that was given `Recovery`: the reservation's note. */
      note?: string;
      /** Only from such an adapter: the reservation's token, if its lease has ended. */
      lapsedToken?: string;
    }
  | { outcome: 'completed'; value: unknown; metadata?: ResultMetadata };

export interface ResealResult {
  migrated: number;
  /** Records that were current, unreadable, or changed meanwhile. */
  skipped: number;
  /** Why nothing could be done, or null. */
  reason: 'no-secret' | 'store-does-not-support-reseal' | null;
}

/** The open transaction. `query` is `pg`'s. It refuses COMMIT, ROLLBACK and any late call. */
export interface Transaction {
  query<Row = any>(
    text: string | { text: string; values?: unknown[]; name?: string },
    values?: unknown[],
  ): Promise<{ rows: Row[]; rowCount: number | null }>;
}

export interface IdempotencyStore {
  /**
   * Runs `handler` once for `ref`. Duplicates get its value, with `undefined` as `null`. If it
   * throws, the key is freed. Metadata that JSON cannot hold is left out.
   */
  execute<T>(
    ref: Ref,
    handler: (context: HandlerContext) => T | Promise<T>,
    metadata?: ResultMetadata,
  ): Promise<ExecuteResult<T>>;
  /** Gives `fn` guarded: it runs once for each key that its arguments give. */
  wrap<This, Args extends unknown[] = any[], Result = unknown>(
    fn: (this: This, ...args: Args) => Result,
    options: WrapOptions<Args>,
  ): Wrapped<This, Args, Result>;
  /**
   * As `execute`, but writes through `tx` commit with the record or not at all. Needs a pg Pool.
   *
   * - Transactions use all but one of the pool's connections. A call waits for its turn for one
   *   lease or `storeTimeoutMs`, whichever is longer.
   * - Savepoints are fine. If a script ends the transaction or runs `RESET ALL`, the key is held as
   *   result-unavailable, and after a crash that handler can run twice.
   * - A replaced owner has its connection closed within about a second. A paused process keeps its
   *   locks, until `idle_in_transaction_session_timeout`.
   * - If Postgres refuses the commit, the call rejects with that error and the key is freed.
   * - A result that is not JSON commits as result-unavailable.
   */
  transaction<T>(
    ref: Ref,
    handler: (tx: Transaction, context: HandlerContext) => T | Promise<T>,
    metadata?: ResultMetadata,
  ): Promise<ExecuteResult<T>>;
  /** Takes the key for one lease, which is not renewed. Follow it with `complete` or `release`. */
  reserve(ref: Ref): Promise<ReserveResult>;
  /**
   * Gives false if `token` no longer owns the key. If the store is down it rejects, and keeps
   * trying.
   */
  complete(ref: Ref, token: string, value: unknown, metadata?: ResultMetadata): Promise<boolean>;
  /** Gives false if `token` no longer owns the key. */
  release(ref: Ref, token: string): Promise<boolean>;
  /** Starts the lease anew. Gives false if `token` no longer owns the key. */
  renew(ref: Ref, token: string): Promise<boolean>;
  inspect(ref: Ref | EntryId): Promise<Inspection>;
  /** Deletes the record, so that the key can run again. Gives false for a live lease or none. */
  forget(ref: Ref | EntryId): Promise<boolean>;
  /**
   * Records the true outcome of an interrupted, abandoned, failed or unavailable key, and gives
   * whether it did. A late owner then cannot save. For a key of an HTTP request, or with a `status`
   * or `headers`, `value` is the response's body. With `step`, it is that step's result, and the
   * key keeps its state. It is kept for `ttlMs`, or what the record had left.
   */
  resolve(
    ref: Ref | EntryId,
    value: unknown,
    options?: (SavedResponse & { step?: undefined }) | { step: string },
  ): Promise<boolean>;

  /**
   * Finishes an interrupted or abandoned key, and stores the handler's result as `resolve` would.
   * Gives false if the key is in neither state. A throw leaves it as it was.
   */
  resume<T>(
    ref: Ref | EntryId,
    handler: (context: ResumeContext) => T,
    response?: SavedResponse | ((result: Awaited<T>) => SavedResponse),
  ): Promise<boolean>;

  /** Walks the records, beside live traffic. It may repeat one, and misses none that stays. */
  list(filter?: ListFilter): AsyncGenerator<Entry, void, undefined>;
  /**
   * Deletes every record of one scope, except those in flight. The scope is matched whole, and `''`
   * is refused.
   */
  forgetScope(scope: string | number): Promise<ForgetScopeResult>;
  /**
   * What is wrong with the store's set-up. Empty if all is well. It reserves and frees one key of
   * its own.
   */
  check(): Promise<CheckProblem[]>;
  /**
   * Deletes expired records now, and counts them. The built-in stores also do so by themselves,
   * once a minute or once per `ttlMs`.
   */
  cleanup(): Promise<number>;
  /** Seals every record under the first secret, beside live traffic. */
  reseal(): Promise<ResealResult>;
  /**
   * Waits for the saves and releases that are pending now, for one lease at most, and counts the
   * answers that are still not stored. For `waitUntil`, or the end of a function that will be frozen.
   */
  flush(): Promise<{ unsaved: number }>;

  /**
   * Refuses new keys, waits up to `drainMs` (by default `storeTimeoutMs`) for running handlers, and
   * then up to `storeTimeoutMs` for pending writes and for reservations to give back. `unsaved`
   * counts the handlers and saves that are left. Your client stays open, and a `MemoryAdapter` that
   * you passed keeps its records. Until this is called, an unsaved answer keeps the process alive
   * for up to one lease.
   */
  close(options: { drainMs?: number } | undefined): Promise<{ unsaved: number }>;
  /** As `close({})`. */
  close(): Promise<{ unsaved: number }>;
}

export function createIdempotencyStore(options?: IdempotencyStoreOptions): IdempotencyStore;

export const vault: {
  /**
   * Loads `oncekey.key` from `dataDir`, or creates it with mode 0600. Each `dbStore` then seals
   * with it. Back the file up apart from the database. If it is malformed, this rejects with the
   * code `VAULT_DAMAGED`.
   */
  init(options: { dataDir: string }): Promise<void>;
};

export {};
