import type { StepEntry } from './steps';
import type { ResultMetadata } from './store';

/** One record, as an operator sees it. */
export interface Entry {
  /** The stored key, which is a hash with `hashKeys`. */
  id: string;
  /** `interrupted` failed after a step had begun. `failed` is a 5xx that was kept. */
  state:
    | 'in_flight'
    | 'interrupted'
    | 'abandoned'
    | 'completed'
    | 'failed'
    | 'unavailable'
    | 'unreadable';
  /** When the lease ends, for a key in flight. Otherwise, when the record expires. */
  expiresAt: Date;
  /** With `scope`, unless the stored key is a hash. */
  key?: string;
  scope?: string;
  /** The `name` given to `wrap`, for a key of such a function. */
  name?: string;
  /** When the key was reserved, by the clock of the process that did so. */
  startedAt?: Date;
  /** An HTTP request's method and path, as in `'POST /transfers'`, cut at 1,024 characters. */
  request?: string;
  /** That of a stored response, or of the one that was sent as the key was interrupted. */
  status?: number;
  /** If it has any. A completed key keeps only those whose outcome is unknown. */
  steps?: StepEntry[];
  /**
   * The call's, as read at the reserve and again at the save. A reservation or a response leaves
   * out what is over 64 KiB, or not JSON.
   */
  metadata?: ResultMetadata;
}

/** An entry, or only `{ state: 'absent' }`. */
export interface Inspection extends Partial<Omit<Entry, 'state'>> {
  state: Entry['state'] | 'absent';
}

/** Names a record by the `id` of its entry. Beside a `key`, `id` is ignored. */
export interface EntryId {
  id: string;
}

export interface ListFilter {
  state?: Entry['state'] | ReadonlyArray<Entry['state']>;
  /** `''` is for unscoped records. */
  scope?: string | number;
}

export interface ForgetScopeResult {
  forgotten: number;
  /** Keys that were left because their handlers may be running. Call it again for them. */
  inFlight: number;
  /**
   * Records under a hashed key that do not show their scope, since 0.1.0 wrote them or they do not
   * decode. They go after `ttlMs`.
   */
  unknown: number;
}

export interface CheckProblem {
  /** After an error, calls fail. After a warning they work, but keys can be lost. */
  level: 'error' | 'warning';
  /**
   * Errors:
   * - `STORE_UNREACHABLE`: no connection, or no reply within `storeTimeoutMs`.
   * - `TABLE_MISSING`, `TABLE_NOT_INNODB`: there is no table, or its engine has no transactions.
   * - `PRIVILEGE_MISSING`: the role or the ACL lacks something.
   * - `STORE_REFUSES`: any other failure to write, as on a read-only replica.
   *
   * Warnings:
   * - `SYNCHRONOUS_COMMIT_OFF`, `TABLE_UNLOGGED`: a crash loses the latest keys, or all.
   * - `GLOBAL_TABLE`: two regions can both run a key.
   * - `INDEX_MISSING`: sweeps read the whole table.
   * - `REDIS_EVICTS`, `REDIS_NOT_PERSISTENT`: the policy is not `noeviction`, or `appendonly` is
   *   off.
   * - `REDIS_NOT_CHECKED`: a proxy or an ACL refuses `INFO`.
   */
  code: string;
  message: string;
}
