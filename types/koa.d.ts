import type { DefaultContext, DefaultState, Middleware, ParameterizedContext } from 'koa';
import type { GuardOptions, IdempotencyStore, RequestIdempotency } from '../index';

declare module 'koa' {
  interface DefaultState {
    /** Missing on a request that is not guarded. */
    idempotency: RequestIdempotency;
  }
}

/** Mount it after authentication and the body parser. */
export function idempotency<State = DefaultState, Context = DefaultContext>(
  store: IdempotencyStore,
  options: GuardOptions<ParameterizedContext<State, Context>>,
): Middleware<State, Context>;
