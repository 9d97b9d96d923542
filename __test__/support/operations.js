'use strict';

const { DOCUMENTS, HANDLES, SECRET, newPlace, open, untilState } = require('.');

/** Each kind of store, in the forms that change what its records show. */
const FORMS = [
  { kind: 'memory' },
  { kind: 'memoryStore' },
  { kind: 'custom' },
  { kind: 'custom', secret: SECRET },
  ...['sqlite', ...HANDLES, 'ioredis', 'postgres', 'mysql', ...DOCUMENTS].flatMap((kind) => [
    { kind, hashKeys: false },
    { kind, hashKeys: true, secret: SECRET },
  ]),
  { kind: 'sqlite', hashKeys: true, secret: SECRET, seal: false },
  { kind: 'node-redis', hashKeys: false, secret: SECRET },
  { kind: 'ioredis cluster', hashKeys: true },
  { kind: 'node-redis cluster', hashKeys: false },
  { kind: 'pgbouncer', hashKeys: true },
].map((form) => [
  [form.kind, form.hashKeys && 'hashed', form.secret && ((form.seal ?? true) ? 'sealed' : 'keyed')]
    .filter(Boolean)
    .join(', '),
  form,
]);

/** A store, and `another(options)`, which opens one more on the same records. */
async function openForm({ kind, hashKeys, seal = true, secret }, options) {
  const place = await newPlace(kind, { hashKeys, seal });
  const opened = await open(place, { secret, ...options });
  // What is in this process's memory can be shared only through its adapter.
  const shared = /^(memory|custom)/.test(kind) && { adapter: opened.adapter };
  const another = async (more) => (await open(place, { secret, ...shared, ...more })).store;
  const crashing = await another({ inFlightTtlMs: 1 });

  /** Leaves the key as a crash would. Gives the token of its late owner. */
  async function abandon(ref) {
    const { token } = await crashing.reserve(ref);
    await untilState(opened.store, ref, 'abandoned');
    return token;
  }
  return { ...opened, another, abandon };
}

/** Leaves the key as result-unavailable. */
const loseAnswer = (store, ref, metadata) => store.execute(ref, () => 1n, metadata).catch(() => {});

/** The entries of a listing, each once. */
async function listed(store, filter) {
  const byId = new Map();
  for await (const entry of store.list(filter)) byId.set(entry.id, entry);
  return [...byId.values()];
}

module.exports = { FORMS, listed, loseAnswer, openForm };
