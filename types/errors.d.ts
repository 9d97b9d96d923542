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

/** A refused call. Misuse, such as a wrong option, is a `TypeError` instead. */
export class IdempotencyError extends Error {
  constructor(message: string, code: string);
  readonly code: IdempotencyErrorCode | (string & {});
  /** The status that a guard would answer with. */
  readonly httpStatus: number;
  /** With `IDEMPOTENCY_STORE_UNAVAILABLE`: the cause, such as `TIMEOUT` or `SQLITE_FULL`. */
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
