// Compiled, and never run.

import { Router } from '@koa/router';
import Fastify from 'fastify';
import { Hono } from 'hono';
import Koa from 'koa';
import type { NextRequest } from 'next/server.js';
import { IdempotencyInFlightError, createIdempotencyStore } from 'oncekey';
import { idempotency as forFastify } from 'oncekey/fastify';
import { withIdempotency } from 'oncekey/fetch';
import { idempotency as forHono } from 'oncekey/hono';
import { idempotency as forKoa } from 'oncekey/koa';
import { IdempotencyModule } from 'oncekey/nest';

const store = createIdempotencyStore();

Fastify()
  .register(forFastify, { store, scope: (request) => request.ip })
  .post('/', { config: { idempotency: { ttlMs: 1 } } }, async (request) => request.idempotency.key);
// @ts-expect-error A scope is required.
Fastify().register(forFastify, { store });

type Env = { Variables: { user: string } };
new Hono<Env>().post('/:id', forHono<Env>(store, { scope: (c) => c.get('user') }), (c) =>
  c.text(c.get('idempotency').key + c.req.param('id').length),
);
// @ts-expect-error A scope is required.
forHono(store, {});

new Koa()
  .use(forKoa(store, { scope: (ctx) => ctx.get('X-Tenant') }))
  .use((ctx) => ctx.state.idempotency.keep());
new Router().post('/', forKoa(store, { scope: false }), (ctx) => ctx.state.idempotency.keep());

IdempotencyModule.forRootAsync({ useFactory: async () => ({ store, scope: (it) => it.user.id }) });

type Segment = { params: Promise<{ id: string }> };
export const POST: (request: NextRequest, segment: Segment) => Promise<Response> = withIdempotency(
  store,
  async (request: NextRequest, { params }: Segment) => Response.json(await params),
  { scope: (request) => request.nextUrl.hostname },
);
withIdempotency(store, (request) => Response.json(request.idempotency.key), { scope: false });

const charge = store.wrap(
  async (order: { id: string }, _tries: number) => ({ at: new Date(), order }),
  {
    name: 'charge',
    key: (order) => order.id,
  },
);
export const receipt: { at: string; order: { id: string } } = await charge({ id: 'a' }, 1);
await store.inspect(charge.ref({ id: 'a' }, 1));
// @ts-expect-error The parameters are those of the function.
await charge('a', 1);

// A header may be missing or repeated, and an id may be an integer.
Fastify().register(forFastify, {
  store,
  scope: (request) => request.headers['x-tenant'],
  key: (request) => request.headers['x-event-id'],
});
forHono(store, { scope: async (c) => c.req.header('X-Tenant'), key: () => 7001 });
store.wrap((job: { id: number; tenant?: string }) => job.id, {
  name: 'job',
  key: (job) => job.id,
  scope: (job) => job.tenant,
});
// @ts-expect-error A user is no scope.
forHono(store, { scope: () => ({ id: 1 }) });

export const delayOf = (error: unknown): number =>
  error instanceof IdempotencyInFlightError ? error.retryAfterMs + error.httpStatus : 0;
