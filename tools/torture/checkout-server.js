'use strict';

// One server of a fleet that takes checkouts: an order, a charge and a mail, each a step. It also runs
// the job that finishes them for clients that never come back.

const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');
const { createIdempotencyStore, httpIdempotency } = require('../..');
const { openPlace } = require('../../__test__/support/backends');
const { childSettings } = require('../../__test__/support/child');
const { openLedger } = require('./ledger');
const { ordersOn } = require('./orders');

const { place, ledger, leaseMs, id, isUnfenced } = childSettings();
const note = openLedger(ledger, id);
const RESUMERS = 32;

/** Now and then an effect takes place and its reply is lost, or it is slow. */
async function unreliably(effect) {
  const [result, dice] = [effect(), Math.random()];
  if (dice < 0.02) throw new Error('The reply was lost');
  await sleep(dice > 0.998 ? leaseMs * 1.5 : Math.random() * 5);
  return result;
}

function checkoutWith(orders) {
  return async ({ step }, cart) => {
    const order = await step('order', (context) => orders.insert(context, cart));
    // The provider honours keys: the calls with one key are one charge.
    const charge = await step('charge', ({ key }) =>
      unreliably(() => (note({ charge: key, cart }), `ch_${key}`)),
    );
    const send = () => unreliably(() => note({ mail: charge, cart }));
    await step('mail', send, { atMostOnce: !isUnfenced }).catch((error) => {
      if (error.code !== 'IDEMPOTENCY_OUTCOME_UNKNOWN') throw error;
    });
    return { order, charge };
  };
}

async function resumeForEver(store, checkout) {
  const finish = (context) => checkout(context, context.metadata.cart);
  for (; ; await sleep(leaseMs * (4 + Math.random() * 4))) {
    const entries = store.list({ state: ['interrupted', 'abandoned'] });
    const work = async () => {
      for await (const entry of entries) {
        const isResumed = await store.resume(entry, finish, { status: 201 }).catch(() => false);
        if (isResumed) note({ resumed: entry.metadata.cart });
      }
    };
    await Promise.allSettled(Array.from({ length: RESUMERS }, work));
  }
}

openPlace(place).then(({ adapter, client }) => {
  const store = createIdempotencyStore({
    adapter,
    inFlightTtlMs: leaseMs,
    maxRunMs: 60_000,
    storeTimeoutMs: leaseMs,
    secret: 'a secret for the torture run alone',
    onEvent() {},
  });
  const checkout = checkoutWith(ordersOn(place, client, note));
  const cartOf = (req) => req.headers['idempotency-key'];
  const guard = httpIdempotency(store, {
    scope: false,
    metadata: (req) => ({ cart: cartOf(req) }),
  });
  const server = http.createServer((req, res) =>
    guard(req, res, async (error) => {
      const [status, body] = await (
        error ? Promise.reject(error) : checkout(req.idempotency, cartOf(req))
      ).then(
        (value) => [201, value],
        (thrown) => [502, { code: thrown.code, detail: thrown.message, hasBegun: !thrown.code }],
      );
      res.writeHead(status, { 'Content-Type': 'application/json' }).end(JSON.stringify(body));
    }),
  );
  resumeForEver(store, checkout);
  server.listen(0, '127.0.0.1', () => process.send(server.address().port));
});
