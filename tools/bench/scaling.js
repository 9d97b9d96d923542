'use strict';

// How oncekey's costs change with size and time.

const { postgresPool } = require('../../__test__/support/backends');
const { statements } = require('../../lib/drivers/postgres/sql');
const { alternate, expressTrial, medians, printTable, trial } = require('./runner');
const { newKeys, resultFor } = require('./work');

const contender = 'oncekey';

/** Prints how the batched statements reach their rows. */
async function printPlans({ port, name }) {
  const pool = postgresPool(port);
  const [keys, numbers] = [newKeys(64), Array(64).fill(1)];
  const calls = {
    insert: [keys, keys, keys, numbers, numbers],
    read: [keys, 4096, 16384],
    complete: [keys, keys, keys, keys, numbers],
    sweep: [1000, 1 << 24],
  };
  const scan = new RegExp(`([A-Z]\\w+ )+Scan(?= (using|on) ${name})`, 'g');
  for (const [statement, values] of Object.entries(calls)) {
    const { rows } = await pool.query(`EXPLAIN ${statements(name)[statement]}`, values);
    const scans = JSON.stringify(rows).match(scan);
    console.log(`Postgres plan for ${statement}: ${[...new Set(scans)].join(', ')}`);
  }
  await pool.end();
}

const SCALING = {
  async growth() {
    const rows = [];
    for (const [kind, settings, inspect] of [
      ['memory', { sizes: [100_000, 1_000_000], count: 10_000, callers: 1 }],
      ['sqlite', { sizes: [100_000, 1_000_000], count: 6400, callers: 64 }],
      ['postgres', { sizes: [20_000, 200_000], count: 4000, callers: 64 }, printPlans],
    ]) {
      const figures = await trial(kind, { trial: 'growth', contender, ...settings }, inspect);
      for (const [at, { first, replay }] of figures.map(medians).entries()) {
        rows.push([kind, settings.sizes[at], 1e6 / first.rate, 1e6 / replay.rate, first.stallMs]);
      }
    }
    printTable(
      'Growth',
      ['Store', 'Records', 'First call µs', 'Replay µs', 'Longest stall ms'],
      rows,
    );
  },

  async expiry() {
    const run = () => trial('memory', { trial: 'expiry', contender, options: { ttlMs: 6000 } });
    const [{ stallMs }] = await alternate([contender], run);
    printTable('A million records expire', ['Store', 'Longest stall ms'], [['memory', stallMs]]);
  },

  async polling() {
    const rows = [];
    for (const kind of ['memory', 'sqlite', 'ioredis', 'postgres', 'mysql']) {
      const { count, seconds, stallMs, p99Ms } = await trial(kind, { trial: 'polling', contender });
      rows.push([kind, count, seconds, stallMs, p99Ms]);
    }
    const head = ['Store', 'Found', 'Seconds', 'Longest stall ms', 'Traffic p99 ms'];
    printTable('Listing ten interrupted keys among a million', head, rows);
  },

  async operations() {
    const rows = [];
    for (const kind of ['memory', 'sqlite', 'ioredis', 'postgres']) {
      const figures = await trial(kind, { trial: 'operations', contender });
      for (const [name, it] of Object.entries(figures)) {
        rows.push([
          kind,
          name,
          it.count,
          it.seconds,
          it.stallMs,
          it.p99Ms,
          it.mostHeapMb,
          it.addedMb,
        ]);
      }
    }
    printTable(
      'Walking a million records, beside live traffic',
      [
        'Store',
        'Call',
        'Records',
        'Seconds',
        'Longest stall ms',
        'Traffic p99 ms',
        'Most heap MB',
        'Added RSS MB',
      ],
      rows,
    );
  },

  async instrumentation() {
    const { offUs, checkUs, onUs } = await trial('memory', { trial: 'instrumentation', contender });
    const share = `${((100 * checkUs) / offUs).toFixed(2)}%`;
    printTable(
      'OpenTelemetry, on a first call in memory',
      ['Off, µs', 'Of which checking that it is off', 'On, µs'],
      [[offUs, share, onUs]],
    );
  },

  async bodies() {
    const rows = [];
    const item = JSON.stringify(resultFor('0'.repeat(36)));
    for (const [bytes, count] of [
      [1000, 10_000],
      [100_000, 500],
      [10_000_000, 10],
    ]) {
      const body = Buffer.from(`[${Array(Math.floor(bytes / (item.length + 1))).fill(item)}]`);
      const run = (contender) => expressTrial({ contender }, { count, connections: 1, body });
      const [ours, bare] = await alternate([contender, 'no middleware'], run);
      rows.push([bytes, 1000 / ours.rate, 1000 / bare.rate, ours.stallMs, bare.stallMs]);
    }
    const head = [
      'JSON bytes',
      'ms a request',
      'Without oncekey',
      'Longest stall ms',
      'Without oncekey',
    ];
    printTable('Request bodies that the middleware reads itself', head, rows);
  },

  async waiters() {
    const options = { waitMs: 60_000 };
    const counts = [10_000, 100_000];
    const figures = await alternate(counts, (count) =>
      trial('memory', { trial: 'waiters', contender, options, count }),
    );
    const rows = figures.map(({ contender: count, micros }) => [count, micros]);
    printTable('Duplicates that wait for one key', ['Waiters', 'CPU µs each'], rows);
  },

  async soak() {
    const settings = {
      trial: 'soak',
      contender,
      minutes: 5,
      callers: 64,
      options: { ttlMs: 2000 },
    };
    const [memory, sqlite] = await Promise.all(
      ['memory', 'sqlite'].map((kind) => trial(kind, settings)),
    );
    printTable(
      'Steady load with a 2 s lifetime, both stores at once',
      ['Minute', 'Memory: calls', 'RSS MB', 'SQLite: calls', 'RSS MB', 'File and WAL MB'],
      memory.map(({ minute, calls, rssMb }, at) => {
        const other = sqlite[at];
        return [minute, calls, rssMb, other.calls, other.rssMb, other.fileMb];
      }),
    );
  },
};

module.exports = { SCALING };
