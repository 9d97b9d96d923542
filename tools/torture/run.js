'use strict';

const { hash } = require('node:crypto');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { lastRelease } = require('../../__test__/support/last-release');
const { check } = require('./check');
const { Checkouts } = require('./checkouts');
const { Clients } = require('./clients');
const { Fleet } = require('./fleet');
const { readLedger } = require('./ledger');
const { OPEN_STORE } = require('./stores');

const DEFAULTS = {
  seed: 1,
  requests: 100_000,
  kills: 0,
  maxMinutes: 10,
  customers: 200,
  leaseMs: 800,
};
const AUDITORS = 64;

/** Numbers in [0, 1). The seed fixes each actor's choices, though not the timing of processes. */
function randomStream(seed, name) {
  let drawn = 0;
  return () => parseInt(hash('md5', `${seed} ${name} ${drawn++}`).slice(0, 8), 16) / 2 ** 32;
}

/** The clients of the run with one effect for each key, and its rules. */
class Payments extends Clients {
  #store;

  constructor(fleet, store, randomFor) {
    super(fleet, store, randomFor);
    this.#store = store;
    this.audited = () => this.audit(randomFor('audit'), AUDITORS);
  }

  async check(ledger) {
    const { outages, strains, leaseMs } = this.fleet;
    const made = { requests: this.requests, drops: this.drops, statuses: { ...this.statuses } };
    // Handlers whose clients have left are still running.
    await sleep(leaseMs * 2);
    await this.audited();
    const history = {
      keys: this.keys,
      ledger: readLedger(ledger),
      orders: await this.#store.orders(),
    };
    const { figures, violations } = check({ ...history, outages, strains, leaseMs });
    violations.push(
      ...this.surprises.map((answer) => ({ rule: 'an unexpected answer', ...answer })),
      ...(await this.#store.wrongBalances()).map((it) => ({ rule: 'a balance is wrong', ...it })),
    );
    return { figures: { ...made, ...figures }, violations };
  }
}

async function runOn(store, ledger, settings) {
  const { seed, requests, kills, maxMinutes, customers, leaseMs } = settings;
  const { isUnfenced, isCheckout, oldLibrary } = settings;
  const randomFor = (name) => randomStream(seed, name);
  const fleet = new Fleet(store, leaseMs);
  // The last release runs some of these handlers twice by itself, which says nothing of the mixture.
  const hasEndings = store.hasEndings && !oldLibrary;
  const modes = store.modes.filter((mode) => mode !== 'steps' || !oldLibrary);
  const clients = new (isCheckout ? Checkouts : Payments)(
    fleet,
    { ...store, modes, hasEndings },
    randomFor,
  );
  const startedAt = Date.now();
  const isEnough = () =>
    clients.requests >= requests &&
    fleet.faults.kills >= kills &&
    Object.values(fleet.faults).every((count) => count > 0);
  let isOver = false;
  const isDone = () =>
    isOver ||
    isEnough() ||
    fleet.crashes.length > 0 ||
    Date.now() > startedAt + maxMinutes * 60_000;

  try {
    await clients.prepare?.();
    const program = isCheckout ? './checkout-server' : './server';
    await fleet.start({ program, ledger, isUnfenced, oldLibrary, hasEndings });
    const shop = (_, at) => clients.shop(`c${at}`, randomFor(at), isDone);
    await Promise.all([fleet.harm(randomFor, isDone), ...Array.from({ length: customers }, shop)]);
    const isComplete = isEnough();
    const { figures, violations } = await clients.check(ledger);
    violations.push(...fleet.crashes.map((how) => ({ rule: 'a server ended by itself', how })));
    const seconds = Math.round((Date.now() - startedAt) / 1000);
    return {
      figures: { store: settings.store, seed, seconds, ...fleet.faults, ...figures },
      violations,
      isComplete,
    };
  } finally {
    // If this is an error's way out, the other loops must end too.
    isOver = true;
    clients.close();
    await fleet.stop();
  }
}

/**
 * Runs until it has made `requests`, `kills` and every kind of fault, or for `maxMinutes`, and
 * checks the history.
 */
async function torture(settings) {
  const oldLibrary = settings.isMixed ? lastRelease() : undefined;
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-torture-'));
  const ledger = path.join(directory, 'ledger');
  fs.mkdirSync(ledger);
  const store = await OPEN_STORE[settings.store](directory);
  try {
    return await runOn(store, ledger, { ...DEFAULTS, ...settings, oldLibrary });
  } finally {
    await store.close();
    fs.rmSync(directory, { recursive: true });
  }
}

module.exports = { DEFAULTS, STORES: Object.keys(OPEN_STORE), torture };
