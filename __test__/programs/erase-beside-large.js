'use strict';

// Lists a store and erases one tenant, in whatever heap it is given.

const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../support/backends');
const { childSettings } = require('../support/child');

async function main({ place }) {
  const { adapter } = await openPlace(place);
  const store = createIdempotencyStore({ adapter, storeTimeoutMs: 30_000 });
  // The small ones come first in a walk, and the large ones compress well.
  for (let at = 0; at < 30; at++) await store.execute({ scope: 'a', key: `${at}` }, () => at);
  for (let at = 0; at < 45; at++) {
    await store.execute({ scope: 'b', key: `${at}` }, () => 'x'.repeat(2 << 20));
  }
  let listed = 0;
  for await (const _entry of store.list()) listed++;
  const { forgotten } = await store.forgetScope('a');
  await store.forgetScope('b');
  process.send({ listed, forgotten });
}

main(childSettings());
