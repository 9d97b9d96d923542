'use strict';

// A script that uses a store and its bare adapter, and then closes only its own client.

const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../support/backends');

async function main() {
  const { adapter, close } = await openPlace(JSON.parse(process.argv[2]));
  const { value } = await createIdempotencyStore({ adapter }).execute({ key: 'k' }, () => 'paid');
  const { state } = await adapter.inspect('::k');
  await adapter.cleanup();
  for await (const key of adapter.list()) console.log(value, state, key);
  await close();
  // Well short of the time after which an idle connection closes by itself.
  setTimeout(() => process.exit(1), 8000).unref();
}

main();
