'use strict';

// oncekey beside its peers. The last contender of each table is its baseline.

const { execFileSync } = require('node:child_process');
const { against, alternate, medians, printTable, startupTrial, trial } = require('./runner');
const { expressRounds, storeRounds } = require('./side-by-side');
const { STEPS } = require('./startup');

const OURS = ['oncekey', 'oncekey, sealed'];
const TENANT = 'tenant-idempotency';
const NODE_IDEMPOTENCY = '@node-idempotency';
/** The Express table is made on this Node, and on a second one if OTHER_NODE gives its path. */
const NODES = [process.execPath, process.env.OTHER_NODE].filter(Boolean);

/** The median of a contender's figure, and that of its ratio to the baseline's in the same round. */
function compared(rounds, at, figureOf) {
  const value = medians(rounds.map((round) => figureOf(round[at])));
  const ratio = medians(rounds.map((round) => figureOf(round[at]) / figureOf(round.at(-1))));
  return against(value, value / ratio);
}

async function rates(title, kind, contenders, settings) {
  const rounds = await storeRounds(kind, contenders, settings);
  const rowOf = ({ first, replay }, at) => [
    contenders[at],
    ...[compared(rounds, at, (it) => it.first.rate), first.p99Ms],
    ...[compared(rounds, at, (it) => it.replay.rate), replay.p99Ms],
    Math.max(first.stallMs, replay.stallMs),
    replay.rssMb,
  ];
  printTable(
    title,
    ['', 'First calls/s', 'p99 ms', 'Replays/s', 'p99 ms', 'Longest stall ms', 'RSS MB'],
    Object.values(medians(rounds)).map(rowOf),
  );
}

async function expressOn(execPath) {
  const contenders = ['no middleware', 'oncekey', TENANT];
  const rounds = await expressRounds(contenders, execPath);
  const version = execFileSync(execPath, ['--version'], { encoding: 'utf8' }).trim();
  printTable(
    `Express 5 on Node ${version}, memory store, fresh keys`,
    ['', 'Requests a second of CPU', 'p99 ms', 'Longest stall ms', 'RSS MB'],
    Object.values(medians(rounds)).map((it, at) => [
      contenders[at],
      compared(rounds, at, ({ cpuUs }) => 1e6 / cpuUs),
      it.p99Ms,
      it.stallMs,
      it.rssMb,
    ]),
  );
}

const COMPARISONS = {
  async startup() {
    const rows = await alternate(Object.keys(STEPS), startupTrial);
    const rowOf = ({ contender, ms }) => [contender, ms, rows.at(-1).ms / ms];
    printTable('Start-up', ['', 'ms', "Express's over it"], rows.map(rowOf));
  },

  memory: () =>
    rates('Memory', 'memory', ['oncekey', NODE_IDEMPOTENCY, TENANT], {
      count: 200_000,
      callers: 1,
    }),

  async million() {
    const run = (contender) => trial('memory', { trial: 'million', contender });
    const rows = await alternate(['oncekey', TENANT], run);
    const base = rows.at(-1);
    printTable(
      'Memory, a million records',
      [
        '',
        'First calls/s',
        'RSS MB',
        'Added by the records',
        'Full GC ms',
        'Longest stall while filling, ms',
      ],
      rows.map((row) => [
        row.contender,
        ...['rate', 'rssMb', 'addedMb', 'gcMs'].map((name) => against(row[name], base[name])),
        row.stallMs,
      ]),
    );
  },

  sqlite: () =>
    rates('SQLite, 64 callers', 'sqlite', [...OURS, 'plain better-sqlite3'], {
      count: 6400,
      callers: 64,
    }),

  async redis() {
    const contenders = [...OURS, NODE_IDEMPOTENCY, TENANT];
    await rates('Redis, 64 callers', 'ioredis', contenders, { count: 30_000, callers: 64 });
    await rates('Redis, one caller', 'ioredis', ['oncekey', TENANT], { count: 8000, callers: 1 });
  },

  async postgres() {
    await rates('Postgres, 64 callers', 'postgres', [...OURS, TENANT], {
      count: 8000,
      callers: 64,
    });
    await rates('Postgres, one caller', 'postgres', ['oncekey', TENANT], {
      count: 2000,
      callers: 1,
    });
  },

  async growing() {
    const settings = { trial: 'growing', count: 2000, rowsPerCall: 500 };
    const run = (contender) => trial('postgres', { ...settings, contender });
    const rows = await alternate(['oncekey', TENANT], run);
    printTable(
      'Postgres, one caller, while the table grows from empty to a million rows',
      ['', 'First calls/s'],
      rows.map(({ contender, rate }) => [contender, against(rate, rows.at(-1).rate)]),
    );
  },

  async mysql() {
    await rates('MariaDB, 64 callers', 'mysql', [...OURS, 'plain mysql2'], {
      count: 8000,
      callers: 64,
    });
    await rates('MariaDB, one caller', 'mysql', ['oncekey', 'plain mysql2'], {
      count: 1000,
      callers: 1,
    });
  },

  async mongodb() {
    const plain = 'plain mongodb';
    await rates('MongoDB, 64 callers', 'mongodb', [...OURS, plain], { count: 3200, callers: 64 });
    await rates('MongoDB, one caller', 'mongodb', ['oncekey', plain], { count: 400, callers: 1 });
  },

  async steps() {
    const contenders = ['oncekey, three steps', 'DBOS, three steps'];
    await rates('Steps on Postgres, 64 callers', 'postgres', contenders, {
      count: 1280,
      callers: 64,
    });
    await rates('Steps on Postgres, one caller', 'postgres', contenders, {
      count: 250,
      callers: 1,
    });
  },

  async transactions() {
    const rows = [];
    for (const [client, workload] of [
      ['pg', 'insert'],
      ['pg', 'transfer'],
      ['drizzle', 'transfer'],
      ['prisma', 'transfer'],
    ]) {
      const settings = { trial: 'firstCalls', contender: 'transfers', count: 3200, callers: 64 };
      const run = (isGuarded) =>
        trial('postgres', { ...settings, options: { client, workload, isGuarded } });
      const [ours, bare] = await alternate([true, false], run);
      const figures = [against(ours.rate, bare.rate), bare.rate, ours.cpuUs, bare.cpuUs];
      rows.push([`${client}, ${workload}`, ...figures]);
    }
    printTable(
      "saveIn in the user's transaction, 64 callers",
      ['', 'Commits/s', 'Unguarded', "Caller's CPU µs a commit", 'Unguarded'],
      rows,
    );
  },

  async express() {
    for (const execPath of NODES) await expressOn(execPath);
  },
};

module.exports = { COMPARISONS };
