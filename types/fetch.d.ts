import type { GuardOptions, IdempotencyStore, RequestIdempotency } from '../index';

/** `idempotency` is missing on a request that is not guarded. */
export type IdempotentRequest<Req extends Request = Request> = Req & {
  idempotency: RequestIdempotency;
};

/**
 * Guards a handler of web requests, such as a Next.js route handler. Its other arguments pass
 * through. It gives a plain `Response`, with no `cookies` of a `NextResponse`.
 */
export function withIdempotency<Req extends Request = Request, Rest extends unknown[] = []>(
  store: IdempotencyStore,
  handler: (request: IdempotentRequest<Req>, ...rest: Rest) => Response | Promise<Response>,
  options: GuardOptions<NoInfer<Req>>,
): (request: Req, ...rest: Rest) => Promise<Response>;
