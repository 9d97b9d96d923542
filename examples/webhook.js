'use strict';

// A webhook consumer. Providers deliver at least once, and the event's id is the key.

const { createIdempotencyStore } = require('oncekey');

// Keep ids for longer than the provider keeps retrying.
const store = createIdempotencyStore({ ttlMs: 7 * 24 * 60 * 60 * 1000, waitMs: 2000 });

async function ship(order) {
  console.log(`shipping ${order}`);
}

/** Call it once the signature is checked. If it throws, answer 5xx, so the event comes again. */
async function receive(event) {
  const ref = { scope: 'payment-provider', key: event.id };
  const { cached } = await store.execute(ref, () => ship(event.order));
  return cached ? 'duplicate' : 'handled';
}

const event = { id: 'evt_1', order: 'order-1' };
Promise.all([receive(event), receive(event), receive(event)]).then((all) => console.log(...all));
