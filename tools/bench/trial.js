'use strict';

// One measurement, in a process of its own.

const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const { sqlOf } = require('../../__test__/support/backends');
const { childSettings } = require('../../__test__/support/child');
const { CONTENDERS } = require('./contenders');
const { drive, fill, newKey, newKeys, quantile } = require('./work');
const { resultFor, rssMb, withLoopDelay } = require('./work');

const { trial, contender, place, options, ...settings } = childSettings();

async function firstAndReplay(execute, count, callers) {
  const keys = newKeys(count);
  const first = await drive(execute, keys, { callers });
  return { first, replay: await drive(execute, keys, { callers, cached: true }) };
}

function fullGcMs() {
  const startedAt = performance.now();
  globalThis.gc();
  return performance.now() - startedAt;
}

/** Times `scan`, which gives a count, beside callers that each pause for 10 ms between calls. */
async function besideTraffic(execute, scan) {
  fullGcMs();
  const heapMb = () => process.memoryUsage().heapUsed / 2 ** 20;
  const [latencies, rssBefore] = [[], rssMb()];
  let [isOver, mostRssMb, mostHeapMb] = [false, 0, 0];
  async function caller() {
    for (; !isOver; await sleep(10)) {
      const startedAt = performance.now();
      await execute(newKey(), () => 1);
      latencies.push(performance.now() - startedAt);
    }
  }
  const sampler = setInterval(() => {
    [mostRssMb, mostHeapMb] = [Math.max(mostRssMb, rssMb()), Math.max(mostHeapMb, heapMb())];
  }, 100);
  const callers = Array.from({ length: 8 }, caller);
  const figures = await withLoopDelay(async () => {
    const startedAt = performance.now();
    return { count: await scan(), seconds: (performance.now() - startedAt) / 1000 };
  });
  isOver = true;
  clearInterval(sampler);
  await Promise.all(callers);
  return {
    ...figures,
    p99Ms: quantile(latencies, 0.99),
    mostHeapMb,
    addedMb: mostRssMb - rssBefore,
  };
}

const TRIALS = {
  /** Warms up, and then drives the slice of its keys that each message names. */
  async rate(execute, { count, callers, turns }) {
    await firstAndReplay(execute, count, callers);
    const slices = Array.from({ length: turns }, () => newKeys(count / turns));
    process.on('message', async ({ slice, cached }) => {
      const figures = await drive(execute, slices[slice], { callers, cached });
      process.send({ ...figures, rssMb: rssMb() });
    });
    return 'ready';
  },

  /** One caller, on a table that Postgres has seen empty, and that others fill between its calls. */
  async growing(execute, { count, rowsPerCall }) {
    const { pool } = sqlOf(place);
    await drive(execute, newKeys(count / 4));
    await pool.query(`TRUNCATE ${place.name}`);
    await pool.query(`VACUUM ANALYZE ${place.name}`);
    const others = `INSERT INTO ${place.name} (key, state, expires_at)
      SELECT $1 || at, 'completed', now() + interval '1 day' FROM generate_series(1, $2) at`;
    let ms = 0;
    for (const key of newKeys(count)) {
      const startedAt = performance.now();
      await execute(key, () => resultFor(key));
      ms += performance.now() - startedAt;
      await pool.query(others, [key, rowsPerCall]);
    }
    return { rate: (count * 1000) / ms };
  },

  async firstCalls(execute, { count, callers }) {
    await drive(execute, newKeys(count), { callers });
    const before = process.cpuUsage();
    const figures = await drive(execute, newKeys(count), { callers });
    const { user, system } = process.cpuUsage(before);
    return { ...figures, cpuUs: (user + system) / count };
  },

  async million(execute) {
    fullGcMs();
    const before = rssMb();
    const filling = await fill(execute, 1_000_000, 1);
    fullGcMs();
    return { gcMs: fullGcMs(), addedMb: rssMb() - before, rssMb: rssMb(), ...filling };
  },

  async growth(execute, { sizes, count, callers }) {
    const figures = [];
    let held = 0;
    for (const size of sizes) {
      await fill(execute, size - held, callers);
      const runs = [];
      for (let run = 0; run < 5; run++) runs.push(await firstAndReplay(execute, count, callers));
      figures.push(runs);
      held = size + 5 * count;
    }
    return figures;
  },

  /** Replays nothing and stays busy, while a million records expire and are swept. */
  async expiry(execute) {
    await fill(execute, 1_000_000, 1);
    return withLoopDelay(async () => {
      for (const endsAt = Date.now() + options.ttlMs + 3000; Date.now() < endsAt; await sleep(1)) {
        for (const key of newKeys(20)) await execute(key, () => 1);
      }
    });
  },

  /** Walks a million records of ten tenants, while eight callers go on. */
  async operations(execute) {
    const { store } = execute;
    let saved = 0;
    const inTenants = (key, handler) => store.execute({ key, scope: `t${saved++ % 10}` }, handler);
    await fill(inTenants, 1_000_000, 256);
    const list = async () => {
      let count = 0;
      for await (const _entry of store.list()) count++;
      return count;
    };
    const erase = async () => (await store.forgetScope('t3')).forgotten;
    return {
      idle: await besideTraffic(execute, () => sleep(10_000, 0)),
      list: await besideTraffic(execute, list),
      forgetScope: await besideTraffic(execute, erase),
    };
  },

  /** Finds ten interrupted keys among a million. */
  async polling(execute) {
    const { store } = execute;
    await fill(execute, 1_000_000, 256);
    const fail = ({ step }) => step('charge', () => Promise.reject(new Error('declined')));
    for (const key of newKeys(10)) await store.execute({ key }, fail).catch(() => {});
    return besideTraffic(execute, async () => {
      let count = 0;
      for await (const _entry of store.list({ state: ['interrupted', 'abandoned'] })) count++;
      return count;
    });
  },

  instrumentation: (execute) => require('./instrumentation').instrumentation(execute),

  async waiters(execute, { count }) {
    const waitOn = (key) => Array.from({ length: count }, () => execute(key, () => sleep(10)));
    await Promise.all(waitOn('warm-up'));
    const before = process.cpuUsage();
    await Promise.all(waitOn('measured'));
    const { user, system } = process.cpuUsage(before);
    return { micros: (user + system) / count };
  },

  async soak(execute, { minutes, callers }) {
    const sizeOf = (file) => fs.statSync(file, { throwIfNoEntry: false })?.size ?? 0;
    const samples = [];
    for (let minute = 1; minute <= minutes; minute++) {
      let calls = 0;
      for (const endsAt = Date.now() + 60_000; Date.now() < endsAt; calls += 10_000) {
        await fill(execute, 10_000, callers);
      }
      const fileMb = (sizeOf(place.file) + sizeOf(`${place.file}-wal`)) / 2 ** 20;
      samples.push({ minute, calls, rssMb: rssMb(), fileMb });
    }
    return samples;
  },
};

Promise.resolve(CONTENDERS[contender](place, options))
  .then((execute) => TRIALS[trial](execute, settings))
  .then((figures) => process.send(figures));
