import type {
  DbStore,
  DbStoreOptions,
  KeyValueStore,
  MemoryStore,
  MemoryStoreOptions,
  SqliteLikeDatabase,
  StorageAdapter,
} from './adapters';
import type {
  EventListener,
  HandlerContext,
  IdempotencyStore,
  ResealResult,
  Secret,
  UserTransaction,
} from './store';

/** The response that a retry gets, beside its body. */
export interface SavedResponse {
  /** Default: the one that the route has set, or 200. */
  status?: number;
  /** On top of those that the handler has already set. */
  headers?: Record<string, string | number | readonly string[] | undefined>;
  /**
   * Says that the value is fit to replay as it is, though the answer will pass through a filter or
   * an interceptor. Default: false, and what is really sent is then stored.
   */
  verbatim?: boolean;
}

/** `req.idempotency`. */
export interface RequestIdempotency extends HandlerContext {
  readonly key: string;
  /** Stores this response, whatever its status. */
  readonly keep: () => void;
  /** Frees the key after this response, whatever its status. */
  readonly release: () => void;
  /**
   * Says that the work may or may not have happened. A response outside 2xx is then not stored,
   * and the key stays held until its lease runs out.
   */
  readonly abandon: () => void;
  /**
   * Writes the response for retries through your open transaction, so that it commits with your
   * writes or not at all. End the transaction, and then send the same response.
   *
   * `value` is JSON, under Express's `json` settings or Fastify's schema, unless it is bytes, or a
   * string with a content type. Past `maxBodyBytes` the writes commit, and retries get 410. Headers
   * that come only as the response is sent, such as `ETag`, are not stored.
   */
  readonly saveIn: <T>(tx: UserTransaction, value: T, response?: SavedResponse) => Promise<T>;
  /** The same for a transaction on the SQLite handle of a `dbStore`. */
  readonly saveInSync: <T>(db: SqliteLikeDatabase, value: T, response?: SavedResponse) => T;
}

declare global {
  namespace Express {
    interface Request {
      /**
       * Set when oncekey has reserved this request's key. It is missing on a request that no guard
       * covers, and on one with no key where keys are optional: there, write `req.idempotency?.`.
       */
      idempotency: RequestIdempotency;
    }
  }
}

export interface HttpRequest {
  headers: Record<string, string | string[] | undefined>;
}

/** What a callback gets unless it names its own request type. */
type AnyRequest = HttpRequest & Record<string, any>;

/** An Express response. */
export interface HttpResponse {
  statusCode: number;
  setHeader(name: string, value: string): unknown;
  json(body: unknown): unknown;
  on(event: string, listener: () => void): unknown;
}

export type NextFunction = (err?: unknown) => void;

/**
 * For Express 4 and 5, connect and `node:http`. Its promise never rejects. A `next` that takes no
 * argument is never given an error: the guard answers 500 itself.
 */
export type Middleware<Req> = (
  req: Req,
  res: HttpResponse | Omit<HttpResponse, 'json'>,
  next: NextFunction,
) => Promise<void>;

/** As a header is typed. Only a string or a number passes at run time. */
type Identifier = string | number | string[] | null | undefined;

/** A refusal, as RFC 9457 has it. */
export interface Problem {
  type: string;
  title: string;
  status: number;
  detail: string;
  /** Such as `IDEMPOTENCY_IN_FLIGHT`. */
  code: string;
  error: string;
  error_description: string;
  /** The seconds of its `Retry-After`, if it has one. This is no member of the JSON. */
  readonly retryAfter?: number;
}

/** What to send in place of a problem. Its `Retry-After` and `Cache-Control` stay. */
export interface Refusal {
  /** Default: the problem's. */
  status?: number;
  headers?: SavedResponse['headers'];
  /** JSON, unless it is bytes, or a string with a content type. Default: none. */
  body?: unknown;
}

/** A `Buffer`, where Node's types are installed. */
type Bytes = typeof globalThis extends { Buffer: { alloc(size: number): infer Made } }
  ? Made
  : Uint8Array;

export interface ResponseContent {
  /** Those that were set after the guard, with names in lower case. */
  headers: Record<string, string | string[] | undefined>;
  /** Undefined past `maxBodyBytes`, or if the response was cut off. */
  body: Bytes | undefined;
}

/** The options that every guard takes. */
export interface MiddlewareOptions<Req> {
  /**
   * Whose key this is. If the function gives no string or number, the request fails. `false` says
   * that all clients share keys. Default: keys are shared, and each replays only for its own caller.
   */
  scope?: ((req: Req) => Identifier | Promise<Identifier>) | false;
  /**
   * Gives the key in place of the header, such as a webhook's event id: a string or a safe integer.
   * `null` or `undefined` is a missing key. Default: none.
   */
  key?: (req: Req) => Identifier | Promise<Identifier>;
  /**
   * Default: all but GET, HEAD and OPTIONS. For `idempotencyKey` and other frameworks: POST, PUT,
   * PATCH and DELETE. A guard that is put on one route guards it whatever its method.
   */
  methods?: readonly string[];
  /**
   * The handler's other responses free the key. Default: 2xx, 302 and 303. For `idempotencyKey`:
   * below 500, but for 401, 408, 425 and 429.
   */
  storeResponse?: (status: number, content: ResponseContent) => boolean;
  /** If it gives true, the request passes unguarded. Default: none. */
  skip?: (req: Req) => boolean | undefined | Promise<boolean | undefined>;
  /** Gives what to send in place of a problem, or throws. If it gives nothing, the problem is sent. */
  onRefusal?: (problem: Problem, req: Req) => Refusal | void | Promise<Refusal | void>;
  /**
   * Gives bytes, a string or a JSON value to compare in place of the body. A parsed upload needs it
   * if `Content-Length` shows more than `req.body`, `req.file` and `req.files` account for, with
   * about 100 bytes a part for framing. A chunked upload has no length to check.
   */
  bodyFingerprint?: (req: Req) => unknown;
  /** Kept with the record, to tell which request it was when you list it. Default: none. */
  metadata?: (req: Req) => object | undefined | Promise<object | undefined>;
  /** A longer response is sent, and its retries get 410. Default: 8 MiB. For `idempotencyKey`: 1 MiB. */
  maxBodyBytes?: number;
  /** Default: the store's. */
  ttlMs?: number;
  /**
   * How long a duplicate waits for the first response before its 409, or until its client leaves.
   * Default: the store's.
   */
  waitMs?: number;
  /** The header that marks a replay, or false for none. Default: `'Idempotency-Replayed'`. */
  replayHeader?: string | boolean;
  /** What a refusal's `type` starts with. Default: `'/problems'`. */
  problemBaseUrl?: string;
}

interface HeaderOptions<Req> extends MiddlewareOptions<Req> {
  /** Default: `'idempotency-key'`. */
  header?: string;
  /** If false, a request with no key passes through unprotected. Default: true. */
  required?: boolean;
  /** If false, a key replays for any request. Default: true. */
  fingerprint?: boolean;
  /** The limit for a body that the middleware reads or inflates itself. Default: 10 MiB. */
  maxRequestBytes?: number;
}

export interface HttpIdempotencyOptions<
  Req extends HttpRequest = HttpRequest,
> extends HeaderOptions<Req> {}

/** The options of the guard for any framework but Express. */
export interface GuardOptions<Req> extends HeaderOptions<Req> {
  /** Whose key this is. `false` says that all clients share keys. */
  scope: NonNullable<MiddlewareOptions<Req>['scope']>;
}

/**
 * Guards a route or an app. Mount it after authentication.
 *
 * - It leaves a body that it has read for later parsers. Under a `checkContinue` listener, it sends
 *   the `100 Continue` if it has to read.
 * - The first `end` fixes the answer. During its save `headersSent` and `writableEnded` are true,
 *   and `finish` is yet to come, as with a slow client.
 * - Later middleware's on-headers hooks run before an earlier wrapper of `write` or `end`.
 * - A stored answer is uncompressed for a retry that does not accept its encoding.
 * - Of two guards, the longer `ttlMs` counts. Any other option that differs warns.
 */
export function httpIdempotency<Req extends HttpRequest = AnyRequest>(
  store: IdempotencyStore,
  options?: HttpIdempotencyOptions<Req>,
): Middleware<Req>;

export interface IdempotencyKeyOptions<
  Req extends HttpRequest = AnyRequest,
> extends MiddlewareOptions<Req> {
  store: KeyValueStore | IdempotencyStore | StorageAdapter;
  /** Another name for `scope`. */
  scopeFn?: MiddlewareOptions<Req>['scope'];
  /** Default: `'idempotency-key'`. */
  headerName?: string;
  /** Default: false. */
  requireIdempotencyKey?: boolean;
  /** What to do with a POST, PUT or PATCH whose body cannot be seen. Default: `'deny'`. */
  bodyFingerprintFallback?: 'deny' | 'method-path-only';
  /** Default: the store's, or none. */
  secret?: Secret;
  /** Default: the store's, or false. */
  requireSealed?: boolean;
  /** Default: none. */
  onEvent?: EventListener;
}

/** Mount it after the body parser. */
export function idempotencyKey<Req extends HttpRequest = AnyRequest>(
  options: IdempotencyKeyOptions<Req>,
): Middleware<Req>;

export namespace idempotencyKey {
  function memoryStore(options?: MemoryStoreOptions): MemoryStore;
  function dbStore(options: DbStoreOptions): DbStore;
  /** Seals every row of a `dbStore` under its first secret. It blocks until it is done. */
  function resealMigrate(store: unknown): ResealResult;
}

export {};
