import type { EventListener, ReserveResult, ResultMetadata, Secret } from './store';

/** Given to `reserve` if the adapter has `inspect` and `forget`. */
export interface Recovery {
  /** Opaque text to keep with the reservation. */
  note: string;
  /** How long after its lease the reservation is remembered as abandoned. */
  retainMs: number;
  /** The token of a lapsed reservation to take over. */
  replacing?: string;
}

export interface AdapterInspection {
  state: 'absent' | 'in_flight' | 'abandoned' | 'completed';
  expiresAt?: Date;
  value?: unknown;
  metadata?: ResultMetadata;
  /** For a reservation: its latest note. */
  note?: string;
  /** For a reservation, from an adapter with `saveSteps`. */
  token?: string;
}

/** What `saveSteps` puts in a reservation. */
export interface StepsUpdate extends Pick<Recovery, 'note' | 'retainMs'> {
  /** From now on this token owns the key, and the old one does not. */
  nextToken: string;
  /** Whether the lease must have ended. */
  ifAbandoned: boolean;
}

/**
 * A backend of your own. Check it with `oncekey/testing`.
 *
 * `value` and `metadata` are JSON, to be given back unchanged. They are the caller's own, or `{
 * $oncekey: '<text>' }` where there is more to hold. A thrown error's `code` becomes the `reason`.
 * A `complete` or `release` that throws or times out is called again with the same token, and a
 * `reserve` that resolves late is released.
 */
export interface StorageAdapter {
  /**
   * Must be atomic: of any number of racing callers, one gets `reserved` for a free or expired key.
   *
   * With `recovery`, keep its `note` with the reservation, and give that with `in_flight`, adding
   * `lapsedToken` once the lease has ended. Take a lapsed reservation over only if `replacing` is
   * its token. With `reserved`, always say whether it was `recovered`.
   */
  reserve(storageKey: string, inFlightExpiresAt: Date, recovery?: Recovery): Promise<ReserveResult>;
  /** Must change nothing, and give false, unless `token` owns the key. */
  complete(
    storageKey: string,
    token: string,
    value: unknown,
    metadata: ResultMetadata | undefined,
    expiresAt: Date,
  ): Promise<boolean>;
  /**
   * Must change nothing, and give false, unless `token` owns the key. A recovered reservation is
   * not freed, but left lapsed under a token that nobody holds.
   */
  release(storageKey: string, token: string): Promise<boolean>;
  /** Deletes expired records, and counts them. Only `store.cleanup()` calls it. */
  cleanup?(): Promise<number>;
  /**
   * Moves the end of the lease, and gives false unless `token` owns the key. Without it, a
   * reservation whose reply is late is released and made again.
   */
  renew?(storageKey: string, token: string, inFlightExpiresAt: Date): Promise<boolean>;
  /** With `forget`, this promises that `reserve` honours `Recovery`. */
  inspect?(storageKey: string): Promise<AdapterInspection>;
  /** Deletes anything but a live lease, and gives whether it did. */
  forget?(storageKey: string): Promise<boolean>;
}

/** An adapter that also lets the store list, resolve, erase and run steps. These need `inspect` and `forget`. */
export interface OperableAdapter extends StorageAdapter {
  /** Every storage key. It may repeat a key, or give one that has gone. */
  list?(): AsyncIterable<string> | Iterable<string>;
  /**
   * Stores the value as `complete` does, but only if `inspect` would still give the `state` and the
   * `note` or `value` of `found`, which is abandoned or completed. Must be atomic.
   *
   * Without it, a key that is saved as result-unavailable stays so. Before it gives an answer up as
   * refused, the store then writes two keys `oncekey-probe-<token>`, which expire after a second.
   */
  resolve?(
    storageKey: string,
    found: AdapterInspection,
    value: unknown,
    metadata: ResultMetadata | undefined,
    expiresAt: Date,
  ): Promise<boolean>;
  /**
   * Gives the reservation a new lease, note and token, and marks it as recovered. Must be atomic,
   * and give false unless `token` owns the key. The new lease may have ended already, and a note
   * can take a few MiB. It needs `renew` too.
   */
  saveSteps?(
    storageKey: string,
    token: string,
    inFlightExpiresAt: Date,
    update: StepsUpdate,
  ): Promise<boolean>;
}

/**
 * A subclass and the plain adapter read each other's sealed records. Give a subclass's `secret` to
 * the store or to a `SqliteAdapter`, and not to both. On SQLite or with `hashKeys`, `reseal()`
 * skips what was sealed through a subclass, so keep the old secret for `ttlMs`.
 */
declare class BuiltInAdapter {}

/** With every optional method. */
interface BuiltInAdapter extends StorageAdapter {
  cleanup(): Promise<number>;
  renew(storageKey: string, token: string, inFlightExpiresAt: Date): Promise<boolean>;
  inspect(storageKey: string): Promise<AdapterInspection>;
  forget(storageKey: string): Promise<boolean>;
}

export interface MemoryAdapterOptions {
  /** Past this, new keys are refused. Default: 1 GiB. */
  maxBytes?: number;
}

/** For one process. Records live off the V8 heap, and are lost on restart. */
export class MemoryAdapter extends BuiltInAdapter {
  constructor(options?: MemoryAdapterOptions);
  /** The number of records that have not expired. */
  get size(): number;
}

export interface SqliteTableOptions {
  /** Default: `'blamejs_idempotency_keys'`. */
  tableName?: string;
  /** Creates the table if it is missing. Default: true. */
  init?: boolean;
  /** Stores a SHA3-512 hash in place of the key. A table keeps one setting. Default: true. */
  hashKeys?: boolean;
  /** Encrypts headers and bodies, given a secret. Default: true. */
  seal?: boolean;
  /** Binds each sealed cell to its table, key and column. Default: true. */
  aad?: boolean;
  /**
   * Stores the fingerprint as an HMAC, given a secret. With `seal: false`, it also seals the later
   * digests and the caller. Default: true.
   */
  fingerprintSeal?: boolean;
  /** Default: none, or the vault's key for a `dbStore`. */
  secret?: Secret;
  /** Refuses records that are not sealed and bound. Default: false. */
  requireSealed?: boolean;
  /** Default: none. */
  onEvent?: EventListener;
}

export interface SqliteAdapterOptions extends SqliteTableOptions {
  /** A file for oncekey alone, on a local disk. It is created if it is missing. */
  path: string;
  /** With `'normal'`, a power cut can lose the latest answers. Default: `'full'`. */
  synchronous?: 'full' | 'normal';
}

/**
 * For any number of processes on one machine. It opens its file in the constructor, and after that
 * the event loop never waits for the disk. A database that oncekey did not create is refused.
 */
export class SqliteAdapter extends BuiltInAdapter {
  constructor(options: SqliteAdapterOptions);
  /** Closes the file, as `store.close()` does. A later call opens it again. */
  close(): Promise<void>;
}

/**
 * An ioredis client or Cluster, or anything with these three methods, though `reseal()` then fails.
 */
export interface RedisLikeClient {
  set(key: string, value: string, px: 'PX', ttlMs: number, nx: 'NX'): Promise<string | null>;
  get(key: string): Promise<string | null>;
  eval(script: string, numKeys: number, ...args: (string | number)[]): Promise<unknown>;
}

/** A node-redis client or cluster. */
export interface NodeRedisLikeClient {
  eval(script: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
  evalSha(sha: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
}

export interface RedisAdapterOptions {
  /** Default: `'idempotency:'`. */
  keyPrefix?: string;
  /** Stores a SHA3-512 hash in place of the key. Changing it forgets every key. Default: false. */
  hashKeys?: boolean;
}

/**
 * A reserve and a save are one round trip each. The calls of one turn share a script, except on a
 * cluster or behind a sharding proxy.
 *
 * - To tell a proxy from one server, it writes and deletes 64 probe keys under `keyPrefix`, at most
 *   once a minute.
 * - To find your client's database, it runs one script on it, so the client must not be blocked or
 *   in a `MULTI` just then. With `lazyConnect`, or before `connect()`, that is at the first call.
 * - Where `EVALSHA` is denied, it sends the script's source each time.
 */
export class RedisAdapter extends BuiltInAdapter {
  constructor(client: RedisLikeClient | NodeRedisLikeClient, options?: RedisAdapterOptions);
}

/**
 * The app's `pg` Pool, whose settings oncekey's own connections take. Anything with `query` will do
 * for all but `store.transaction`, though keys then wait while a transaction is open on it, and its
 * `search_path` at the first call decides which table is meant.
 */
export interface PostgresLikeClient {
  query(
    text: string,
    values?: unknown[],
  ): Promise<{ rows: Record<string, unknown>[]; rowCount: number | null }>;
}

export interface PostgresAdapterOptions {
  /** With or without a schema. Default: `'idempotency_keys'`. */
  table?: string;
  /** Stores a SHA3-512 hash in place of the key. Changing it forgets every key. Default: false. */
  hashKeys?: boolean;
  /** The most connections that oncekey opens beside those of the pool. Default: 4. */
  maxConnections?: number;
}

/**
 * New keys take one statement, and replays one read, shared by the calls of a turn.
 *
 * - A default isolation above `READ COMMITTED` costs two more round trips.
 * - A batch waits up to 250 ms for a row that another transaction has inserted and not committed.
 * - While an answer's row is locked it replays, `forget` fails, and `reseal()` skips it.
 */
export class PostgresAdapter extends BuiltInAdapter {
  constructor(pool: PostgresLikeClient, options?: PostgresAdapterOptions);
  /** The SQL that creates the table and its index, if they are missing. Safe to run at every boot. */
  static schemaSql(table?: string): string;
}

/**
 * A pool from `createPool` of `mysql2` or `mysql2/promise`. A lone connection or a pool cluster is
 * refused.
 */
export interface MysqlPool {
  getConnection(...args: any[]): unknown;
}

export interface MysqlAdapterOptions {
  /** With or without a database. Default: `'idempotency_keys'`. */
  table?: string;
  /** Stores a SHA3-512 hash in place of the key. Changing it forgets every key. Default: false. */
  hashKeys?: boolean;
  /** The most connections that oncekey opens beside those of the pool. Default: 4. */
  maxConnections?: number;
}

/**
 * For MySQL 8 and MariaDB 10.6, or later, since it needs `SKIP LOCKED`. Keys and records are bytes,
 * so `a`, `A` and `a ` are three keys. A connection to a read-only server is closed, so that the
 * next may reach the primary. RDS Proxy pins its connections.
 */
export class MysqlAdapter extends BuiltInAdapter {
  constructor(pool: MysqlPool, options?: MysqlAdapterOptions);
  /** The one statement that creates the table, if it is missing. Safe to run at every boot. */
  static schemaSql(table?: string): string;
}

/** The driver's `Db`, or a Mongoose connection, which need not have connected yet. */
export interface MongoLikeDatabase {
  collection(name: string): unknown;
}

export interface MongoAdapterOptions {
  /** Default: `'idempotency_keys'`. */
  collection?: string;
  /** Stores a SHA3-512 hash in place of the key. Changing it forgets every key. Default: false. */
  hashKeys?: boolean;
}

/**
 * It makes a TTL index at its first call, and until the client has connected, calls wait for
 * `storeTimeoutMs`. A key whose document a transaction has written counts as in flight. `saveIn`
 * needs a replica set or a sharded cluster.
 */
export class MongoAdapter extends BuiltInAdapter {
  constructor(db: MongoLikeDatabase, options?: MongoAdapterOptions);
}

/** A `DynamoDBClient` of `@aws-sdk/client-dynamodb`, or its document client. */
export interface DynamoLikeClient {
  send(...args: any[]): unknown;
}

export interface DynamoAdapterOptions {
  /** Default: `'idempotency_keys'`. */
  table?: string;
  /** Stores a SHA3-512 hash in place of the key. Changing it forgets every key. Default: false. */
  hashKeys?: boolean;
}

/**
 * It ignores expired items, since time to live runs up to days late. Under throttling a new key is
 * refused, and a save is tried again. Until `store.close()`, the SDK's retries to a silent endpoint
 * keep the process alive.
 */
export class DynamoAdapter extends BuiltInAdapter {
  constructor(client: DynamoLikeClient, options?: DynamoAdapterOptions);
  /** The input of `CreateTable`. Then turn the table's time to live on, for `expires_at`. */
  static tableDefinition(table?: string): {
    TableName: string;
    KeySchema: Array<{ AttributeName: string; KeyType: 'HASH' }>;
    AttributeDefinitions: Array<{ AttributeName: string; AttributeType: 'S' }>;
    BillingMode: 'PAY_PER_REQUEST';
  };
}

/** A finished response, as a `get`/`set`/`delete` store holds it. */
export interface StoredResponse {
  fingerprint: string;
  statusCode: number;
  /** May have a member `":oncekey"`, which the store must give back unchanged. */
  headers: Record<string, string | number | string[]>;
  /** Base64. */
  body: string;
}

/** A store of your own for `idempotencyKey`. It locks out duplicates within one process only. */
export interface KeyValueStore {
  get(key: string): StoredResponse | null | undefined | Promise<StoredResponse | null | undefined>;
  set(key: string, value: StoredResponse, ttlMs: number): unknown;
  delete(key: string): unknown;
}

/** Its `get`, `set` and `delete` are synchronous, and see only unscoped keys. */
export interface DbStore extends Required<StorageAdapter> {
  /** Null for a key that is unknown, expired or in flight. */
  get(key: string): StoredResponse | null;
  /** `ttlMs` defaults to the store's, or 24 hours. */
  set(
    key: string,
    value: Omit<StoredResponse, 'body'> & { body: string | Uint8Array },
    ttlMs?: number,
  ): void;
  /** Leaves a key in flight alone. */
  delete(key: string): void;
}

export interface MemoryStore extends DbStore {
  _resetForTest(): void;
}

export interface MemoryStoreOptions {
  /** Past this, the oldest finished record is evicted, and its key can run again. Default: 10,000. */
  maxEntries?: number;
  /** Used where the middleware sets none. Default: 24 hours. */
  ttlMs?: number;
  /** Default: none. */
  onEvent?: EventListener;
}

/**
 * A better-sqlite3 or `node:sqlite` handle. If it does not say whether a transaction is open,
 * oncekey finds out with an empty `BEGIN` and `COMMIT` before each call.
 */
export interface SqliteLikeDatabase {
  prepare(sql: string): {
    run(...params: any[]): { changes: number | bigint };
    get(...params: any[]): unknown;
    all(...params: any[]): any[];
  };
}

export interface DbStoreOptions extends SqliteTableOptions {
  db: SqliteLikeDatabase;
}

export {};
