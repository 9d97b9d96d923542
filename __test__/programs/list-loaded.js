'use strict';

// Tells which of oncekey's chunks are loaded by `require`, by setting up, and by serving.

const { once } = require('node:events');
const path = require('node:path');
const { openPlace } = require('../support/backends');
const { childSettings } = require('../support/child');

const CHUNKS = path.join(__dirname, '..', '..', 'dist', 'chunks');
const seen = new Set();

function newlyLoaded() {
  const files = Object.keys(require.cache).filter((it) => it.startsWith(CHUNKS) && !seen.has(it));
  for (const file of files) seen.add(file);
  return files.map((file) => path.basename(file, '.js'));
}

async function main({ place }) {
  const { createIdempotencyStore, httpIdempotency } = require('../..');
  const byRequire = newlyLoaded();
  const store = createIdempotencyStore({ adapter: (await openPlace(place)).adapter });
  const byStore = newlyLoaded();
  const app = require('express')().post('/', httpIdempotency(store), (_req, res) => res.json(1));
  const byGuard = newlyLoaded();

  const server = app.listen(0, '127.0.0.1');
  await once(server, 'listening');
  const statuses = [];
  for (const body of ['a', 'a', 'b']) {
    const request = { method: 'POST', headers: { 'Idempotency-Key': 'k' }, body };
    statuses.push((await fetch(`http://127.0.0.1:${server.address().port}`, request)).status);
  }
  await store.execute({ key: 'other' }, () => 1);
  await store.inspect({ key: 'k' });
  await store.close();
  process.send({ byRequire, byStore, byGuard, byServing: newlyLoaded(), statuses });
}

main(childSettings());
