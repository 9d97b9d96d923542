'use strict';

const { sqlOf } = require('./backends');
const { Relay } = require('./relay');
const { defer, gate, open, times, until } = require('.');

/** A lease that a test can outlast. */
const RENEWED = { inFlightTtlMs: 1500, maxRunMs: 60_000 };

const keysOf = (count) => times(count, (at) => `key-${at}`);
const runAll = (store, keys) => Promise.all(keys.map((key) => store.execute({ key }, () => key)));
const valuesOf = (results) => results.map(({ value }) => value);

async function relayTo(port) {
  const relay = await Relay.to(port);
  defer(() => relay.close());
  return relay;
}

/** A store behind a relay, and `direct`, another on the same records with a sound connection. */
async function openRelayed(kind, options) {
  const { store: direct, place } = await open(kind, { onAbandoned: options?.onAbandoned });
  const relay = await relayTo(place.port);
  const opened = await open({ ...place, port: relay.port }, options);
  defer(() => (relay.resume(), relay.up()));
  await until(() => opened.store.execute({ key: 'warm' }, () => 1).catch(() => false));
  opened.events.length = 0;
  return { ...opened, relay, direct };
}

const RESERVES = { postgres: /INSERT/, mysql: /INSERT/, mongodb: /upsert/ };

/** Starts a fault with the next reservation, and not with a handshake or statement that leads up to it. */
const atReserve = (kind, relay, fault) =>
  RESERVES[kind] ? relay.before(RESERVES[kind], fault) : fault();

/** A store on a Postgres or MySQL place, through a pool with options of its own. */
async function openOnPool(place, poolOptions, options) {
  const { pool, Adapter } = sqlOf(place, poolOptions);
  defer(() => pool.end().catch(() => {}));
  const adapter = new Adapter(pool, { table: place.name });
  return { ...(await open(place, { adapter, ...options })), pool };
}

/** Checks out every connection, as requests that take one before the guard do. */
async function useUp(pool) {
  const size = pool.options?.max ?? pool.pool.config.connectionLimit;
  const clients = await Promise.all(times(size, () => pool.getConnection?.() ?? pool.connect()));
  const giveBack = () => clients.splice(0).forEach((client) => client.release());
  defer(giveBack);
  return giveBack;
}

/** Runs `sql` in a transaction that stays open. Gives the function that rolls it back. */
async function holdTransaction(place, sql) {
  const { pool } = sqlOf(place);
  const client = await (pool.getConnection?.() ?? pool.connect());
  await client.query('BEGIN');
  await client.query(sql);
  let ending;
  const end = () =>
    (ending ??= client.query('ROLLBACK').then(() => (client.release(), pool.end())));
  defer(end);
  return end;
}

/** Starts a handler for each key, and waits until all run. They end when `finish` is called. */
async function startHandlers(store, keys, work) {
  const finishing = gate();
  defer(finishing.open);
  let started = 0;
  const handlerOf = (key) => async () => {
    started++;
    await (work ? work(finishing) : finishing);
    return key;
  };
  const calls = keys.map((key) => store.execute({ key }, handlerOf(key)));
  await until(() => started === keys.length);
  return { calls, finish: () => (finishing.open(), Promise.all(calls)) };
}

/** Waits until the key's lease has been renewed past where it ends now. */
async function untilRenewedPastLease(observer, ref) {
  const { expiresAt } = await observer.inspect(ref);
  await until(() => Date.now() > expiresAt);
  await until(async () => (await observer.inspect(ref)).state === 'in_flight');
}

module.exports = {
  RENEWED,
  atReserve,
  holdTransaction,
  keysOf,
  openOnPool,
  openRelayed,
  relayTo,
  runAll,
  startHandlers,
  untilRenewedPastLease,
  useUp,
  valuesOf,
};
