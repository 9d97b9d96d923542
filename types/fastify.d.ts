import type { FastifyPluginAsync, FastifyRequest } from 'fastify';
import type { GuardOptions, IdempotencyStore, RequestIdempotency } from '../index';

export interface FastifyIdempotencyOptions extends GuardOptions<FastifyRequest<any>> {
  store: IdempotencyStore;
}

declare module 'fastify' {
  interface FastifyContextConfig {
    /** Guards this route, whatever its method. Options go on top of the plugin's. */
    idempotency?: boolean | Partial<FastifyIdempotencyOptions>;
  }

  interface FastifyRequest {
    /** Missing on a request that is not guarded. */
    idempotency: RequestIdempotency;
  }
}

/** Guards each route that has `config: { idempotency: true }`, after all of its hooks. */
export const idempotency: FastifyPluginAsync<FastifyIdempotencyOptions>;
