'use strict';
// The app of `support/hosts` on some hosts, or a fetch handler on the runtime's `own` server. It
// prints their ports. The body of a request says what its handler does.

const { createIdempotencyStore } = require('../..');
const { withIdempotency } = require('../../dist/fetch');
const { openPlace } = require('../support/backends');
const { startHost } = require('../support/hosts');
const { HOST } = require('../support/servers');
const { setTimeout: sleep } = require('node:timers/promises');

async function main({ place, hosts }) {
  const { adapter, client: pool } = await openPlace(place);
  const store = createIdempotencyStore({ adapter, secret: 'x'.repeat(32), onEvent() {} });

  async function handle({ body: { does }, context }) {
    const id = crypto.randomUUID();
    if (does === 'throw') throw new Error('declined');
    if (does === 'wait') await sleep(1000);
    if (does === 'COMMIT' || does === 'ROLLBACK') {
      const tx = await pool.connect();
      await tx.query('BEGIN');
      await context.saveIn(tx, { id }, { status: 201 });
      await tx.query(does).finally(() => tx.release());
    }
    return does === 'text' ? { text: id } : { json: { id } };
  }

  async function answer(request) {
    const { text, json } = await handle({
      body: await request.json(),
      context: request.idempotency,
    });
    return text ? new Response(text, { status: 201 }) : Response.json(json, { status: 201 });
  }
  const guarded = withIdempotency(store, answer, { scope: false });
  const fetch = (request) => guarded(request).catch(() => new Response(null, { status: 500 }));
  const { Bun, Deno } = globalThis;
  const address = { hostname: HOST, port: 0 };
  const serveOwn = () =>
    Bun ? Bun.serve({ ...address, fetch }) : Deno.serve({ ...address, onListen() {} }, fetch).addr;

  const ports = {};
  for (const host of hosts) {
    const app = { store, handle, timeoutMs: 800 };
    ports[host] = (host === 'own' ? serveOwn() : await startHost(host, app)).port;
  }
  console.log(JSON.stringify(ports));
}

main(JSON.parse(process.argv[2]));
