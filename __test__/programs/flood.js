'use strict';

// Calls a store that does not answer, far faster than the calls time out.

const { setTimeout: sleep } = require('node:timers/promises');
const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../support/backends');
const { childSettings } = require('../support/child');

const { place, calls } = childSettings();
const CALLS_PER_TURN = 100;

async function flood(store) {
  const counts = { refusedAtOnce: 0, timedOut: 0, otherOutcomes: 0 };
  const ended = () => counts.refusedAtOnce + counts.timedOut + counts.otherOutcomes;
  for (let sent = 0; sent < calls; await sleep(5)) {
    const sentBefore = sent;
    const count = ({ code }) => {
      if (code !== 'IDEMPOTENCY_STORE_UNAVAILABLE') counts.otherOutcomes++;
      else
        counts[
          sent <= sentBefore + CALLS_PER_TURN && sent < calls ? 'refusedAtOnce' : 'timedOut'
        ]++;
    };
    for (let at = 0; at < CALLS_PER_TURN; at++) {
      store.execute({ key: `${sent++}` }, () => 1).then(count, count);
    }
  }
  while (ended() < calls) await sleep(20);
  return counts;
}

async function untilServed(store) {
  for (
    let at = 0;
    !(await store.execute({ key: `after-${at}` }, () => 1).catch(() => false));
    at++
  ) {
    await sleep(20);
  }
}

async function main() {
  const { adapter } = await openPlace(place);
  const store = createIdempotencyStore({ adapter, storeTimeoutMs: 500, onEvent() {} });
  await untilServed(store);
  process.on('message', async (step) => {
    process.send(
      step === 'flood' ? await flood(store) : await untilServed(store).then(store.close),
    );
  });
  process.send('ready');
}

main();
