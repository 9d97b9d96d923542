'use strict';

const { hash } = require('node:crypto');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { createPlace, postgresPool } = require('../harness/backends');
const { check } = require('./check');
const { Clients } = require('./clients');
const { Fleet } = require('./fleet');

const KIND_OF_STORE = { sqlite: 'sqlite', redis: 'ioredis', postgres: 'postgres' };
const CUSTOMERS = 48;
const LEASE_MS = 400;

/** Numbers in [0, 1). The seed fixes each actor's choices, though not the timing of processes. */
function randomStream(seed, name) {
  let drawn = 0;
  return () => parseInt(hash('md5', `${seed} ${name} ${drawn++}`).slice(0, 8), 16) / 2 ** 32;
}

async function onPostgres({ kind, port }, sql) {
  if (kind !== 'postgres') return [];
  const pool = postgresPool(port);
  return (await pool.query(sql).finally(() => pool.end())).rows;
}

/** Runs until it has made `requests` and `kills`, or for `maxMinutes`, and checks the history. */
async function torture({ store, seed, requests, kills, maxMinutes, isUnfenced }) {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-torture-'));
  const place = { ...(await createPlace(KIND_OF_STORE[store], directory)), isUnfenced };
  const ledger = path.join(directory, 'ledger');
  await onPostgres(place, `CREATE TABLE ${place.name}_orders (key text, run text)`);
  const randomFor = (name) => randomStream(seed, name);
  const fleet = new Fleet();
  const modes = ['retry', 'reject', ...(store === 'postgres' ? ['transaction'] : [])];
  const clients = new Clients(fleet, modes);
  const endsAt = Date.now() + maxMinutes * 60_000;
  const isEnough = () => clients.requests >= requests && fleet.faults.kills >= kills;
  const isDone = () => isEnough() || Date.now() > endsAt || fleet.crashes.length > 0;

  try {
    await fleet.start({ place, ledger, leaseMs: LEASE_MS });
    const shop = (_, at) => clients.shop(`c${at}`, randomFor(at), isDone);
    await Promise.all([fleet.harm(randomFor, isDone), ...Array.from({ length: CUSTOMERS }, shop)]);
    const made = { requests: clients.requests, ...fleet.faults, drops: clients.drops };
    const isComplete = isEnough();
    // Handlers whose clients have left are still running.
    await sleep(LEASE_MS * 4);
    await clients.audit(randomFor('audit'), CUSTOMERS);

    const entries = fs
      .readFileSync(ledger, 'utf8')
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
    const orders = await onPostgres(place, `SELECT * FROM ${place.name}_orders`);
    const { figures, violations } = check(clients.keys, entries, orders);
    violations.push(
      ...clients.surprises.map((answer) => ({ rule: 'an unexpected answer', ...answer })),
      ...fleet.crashes.map((how) => ({ rule: 'a server ended by itself', how })),
    );
    return { figures: { store, ...made, ...figures }, violations, isComplete };
  } finally {
    clients.close();
    await fleet.stop();
    fs.rmSync(directory, { recursive: true });
  }
}

module.exports = { STORES: Object.keys(KIND_OF_STORE), torture };
