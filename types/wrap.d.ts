import type { ResultMetadata } from './store';

/** A type that is JSON already is left alone, so that a recursive one does not unfold for ever. */
type Json = string | number | boolean | null | Json[] | { [name: string]: Json };
type Omitted = undefined | void | symbol | ((...args: any[]) => unknown);

/** The members of `T` that JSON always writes, and those that it may leave out. */
type Always<T, K extends keyof T> = K extends symbol
  ? never
  : [Extract<T[K], Omitted>] extends [never]
    ? K
    : 0 extends 1 & T[K]
      ? K
      : never;
type Sometimes<T, K extends keyof T> = K extends symbol | Always<T, K>
  ? never
  : [Exclude<T[K], Omitted>] extends [never]
    ? never
    : K;

type JsonObject<T> = { [K in keyof T as Always<T, K>]: JsonForm<T[K]> } & {
  [K in keyof T as Sometimes<T, K>]?: JsonForm<Exclude<T[K], Omitted>>;
};

/** What is left of a `T` that went through JSON: a `Date` is a string, and `undefined` is null. */
export type JsonForm<T> = unknown extends T
  ? T
  : T extends Json
    ? T
    : T extends { toJSON(...args: any[]): infer Given }
      ? JsonForm<Given>
      : T extends Omitted
        ? null
        : T extends bigint
          ? never
          : T extends readonly unknown[]
            ? { -readonly [K in keyof T]: JsonForm<T[K]> }
            : T extends ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>
              ? Record<string, never>
              : { [K in keyof JsonObject<T>]: JsonObject<T>[K] };

/** Each function gets the call's arguments, and is synchronous. */
export interface WrapOptions<Args extends unknown[]> {
  /** Keeps this function's keys apart from all others. 1 to 128 characters. Never change it. */
  name: string;
  /** A key that is no string or safe integer is refused. */
  key: (...args: Args) => string | number | string[] | null | undefined;
  /** If it gives no string or number, the call is refused. Default: unscoped. */
  scope?: (...args: Args) => string | number | string[] | null | undefined;
  /** Bytes, a string or a JSON value. A call with another one is refused. Default: none. */
  fingerprint?: (...args: Args) => unknown;
  /** Default: none. */
  metadata?: (...args: Args) => ResultMetadata | undefined;
  /** Default: the store's. */
  ttlMs?: number;
}

export interface Wrapped<This, Args extends unknown[], Result> {
  (this: This, ...args: Args): Promise<JsonForm<Awaited<Result>>>;
  /** Names the record of a call, for `inspect`, `forget` and `resolve`. */
  ref(...args: Args): { id: string; name: string; scope: string; key: string };
}

export {};
