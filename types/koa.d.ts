import type { DefaultContext, DefaultState, Middleware, ParameterizedContext } from 'koa';
import type { GuardOptions, IdempotencyStore, RequestIdempotency } from '../index';

declare module 'koa' {
  interface DefaultState {
    /** Missing on a request that is not guarded. */
    idempotency: RequestIdempotency;
  }
}

/**
 * Mount it after authentication and the body parser. A replay sets `ctx.body` in the form that the
 * handler gave it. If the handler sets no body and no status, what outer middleware then sends is
 * stored.
 */
export function idempotency<State = DefaultState, Context = DefaultContext>(
  store: IdempotencyStore,
  options: GuardOptions<ParameterizedContext<State, Context>>,
): Middleware<State, Context>;
