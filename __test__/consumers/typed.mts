// Compiles against the types of Express and of the real clients.

import { createServer } from 'node:http';
import express from 'express';
import { Cluster, Redis } from 'ioredis';
import { Pool } from 'pg';
import { createClient, createCluster } from 'redis';
import {
  PostgresAdapter,
  RedisAdapter,
  createIdempotencyStore,
  httpIdempotency,
  idempotencyKey,
} from 'oncekey';
import { instrument } from 'oncekey/opentelemetry';
import { conformanceCases } from 'oncekey/testing';

declare module 'express-serve-static-core' {
  interface Request {
    auth: { tenantId: string };
  }
}

const store = createIdempotencyStore({ adapter: new PostgresAdapter(new Pool()) });
const clients = [new Redis(), new Cluster([]), createClient(), createCluster({ rootNodes: [] })];
conformanceCases(() => new RedisAdapter(clients[0]));

const app = express();
app.use(
  idempotencyKey({ store: idempotencyKey.memoryStore(), bodyFingerprint: (req) => req.body }),
);
app.use(idempotencyKey({ store: new Map() }));
app.post('/a', httpIdempotency(store, { scope: (req) => req.auth.tenantId }), (req, res) => {
  req.idempotency?.keep();
  res.json(req.body.amount);
});
app.post('/b', async (req, res) => {
  const ref = { key: req.headers['idempotency-key'], scope: 42 };
  await store.execute(ref, ({ signal }) => fetch('/', { signal }));
  res.json(await store.transaction(ref, async (tx) => (await tx.query('SELECT 1')).rows));
});
createServer((req, res) => httpIdempotency(store)(req, res, () => res.end()));

instrument()();
httpIdempotency(store, { metadata: (req) => ({ order: req.body.order }) });
for await (const { id, expiresAt } of store.list({ state: 'abandoned', scope: 42 })) {
  if (expiresAt.getTime() > 0) await store.resolve({ id }, { id: 'ch_1' }, { status: 201 });
}

await store.execute({ key: 'k' }, async ({ step }) => {
  const order = await step('order', async ({ key }) => ({ key, at: new Date(), skip() {} }));
  order satisfies { key: string; at: string };
  // @ts-expect-error A step gives what JSON made of its result.
  order.at.getTime();
  (await step('mail', () => {}, { atMostOnce: true })) satisfies null;
});
for await (const entry of store.list({ state: ['interrupted', 'abandoned'] })) {
  await store.resolve(entry, null, { step: entry.steps?.[0].name ?? 'mail' });
  await store.resume(entry, ({ step, metadata }) => step('mail', () => metadata), { status: 201 });
}

const paid = await store.execute({ key: 'k' }, () => ({ id: 1, at: new Date() }));
paid.value satisfies { id: number; at: Date | string };
// @ts-expect-error A replay has been through JSON.
paid.value.at.getTime();
if (paid.cached) paid.value.at satisfies string;
else paid.value.at satisfies Date;

httpIdempotency(store, {
  skip: async (req) => req.path === '/health',
  onRefusal: ({ code, status }) => (status === 410 ? { status: 200, body: { code } } : undefined),
  storeResponse: (status, { headers, body }) =>
    status < 300 && !headers.a && !body?.includes('errors'),
});
