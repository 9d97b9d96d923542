'use strict';

// The default mode: after a crash a retry runs, and is told to look before it acts.

const { setTimeout: sleep } = require('node:timers/promises');
const { createIdempotencyStore } = require('oncekey');

const store = createIdempotencyStore({ inFlightTtlMs: 200 });
const chargesAtProvider = new Map();

function charge(key) {
  chargesAtProvider.set(key, { id: `ch_${chargesAtProvider.size + 1}` });
  return chargesAtProvider.get(key);
}

async function main() {
  const key = 'order-1';
  // What a process leaves behind if it dies between the charge and the save.
  await store.reserve({ key });
  charge(key);
  await sleep(300);

  const { value, recovered } = await store.execute({ key }, ({ recovered }) => {
    const earlier = recovered ? chargesAtProvider.get(key) : undefined;
    return earlier ?? charge(key);
  });
  console.log(`${value.id}, recovered: ${recovered}`);
}

main();
