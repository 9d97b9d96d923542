'use strict';

// At most once: after a crash, retries are refused until someone has found out what happened.

const { setTimeout: sleep } = require('node:timers/promises');
const { createIdempotencyStore } = require('oncekey');

const store = createIdempotencyStore({ onAbandoned: 'reject', inFlightTtlMs: 200 });

async function main() {
  const ref = { key: 'payout-1' };
  // What a process leaves behind if it dies in the handler.
  await store.reserve(ref);
  await sleep(300);

  await store.execute(ref, () => 'sent').catch((error) => console.log(error.code));
  console.log((await store.inspect(ref)).state);

  // The bank confirms that no payout was made.
  await store.forget(ref);
  console.log((await store.execute(ref, () => 'sent')).value);
}

main();
