import type { Context, Env, MiddlewareHandler } from 'hono';
import type { GuardOptions, IdempotencyStore, RequestIdempotency } from '../index';

declare module 'hono' {
  interface ContextVariableMap {
    /** Missing on a request that is not guarded. */
    idempotency: RequestIdempotency;
  }
}

/** Mount it after authentication. */
export function idempotency<E extends Env = any>(
  store: IdempotencyStore,
  options: GuardOptions<Context<E>>,
): MiddlewareHandler<E>;
