'use strict';

const ref = { key: 'order-1', scope: 'acme', fingerprint: 'a cart' };
const DECLINED = new Error('declined');

function decline() {
  throw DECLINED;
}

/** Runs `handler`, and then fails. */
const interrupt = (store, handler, it = ref, metadata = undefined) =>
  expect(
    store.execute(it, async (context) => decline(await handler(context)), metadata),
  ).rejects.toBe(DECLINED);

/** The state of a key, and that of each of its steps. */
async function statesOf(store, it = ref) {
  const { state, steps = [] } = await store.inspect(it);
  return [state, Object.fromEntries(steps.map((step) => [step.name, step.state]))];
}

module.exports = { DECLINED, decline, interrupt, ref, statesOf };
