'use strict';

// Runs trials in turn, each in its own process, and prints their medians as Markdown.

const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { createPlace, ioredis, sqlOf } = require('../../__test__/support/backends');
const { Child } = require('../../__test__/support/child');
const { mongoClient } = require('../../__test__/support/mongo');
const { load } = require('./load');
const { quantile } = require('./work');

const ROUNDS = Number(process.env.ROUNDS ?? 5);

/** So that no trial pays for the records of an earlier one. */
async function clear({ kind, port, name }) {
  if (kind === 'ioredis') {
    const client = ioredis(port);
    await client.flushall().finally(() => client.disconnect());
  } else if (kind === 'mongodb') {
    const client = mongoClient(port);
    await client
      .db()
      .dropCollection(name)
      .finally(() => client.close());
  } else if (kind === 'postgres' || kind === 'mysql') {
    const { pool } = sqlOf({ kind, port });
    if (kind === 'postgres') await pool.query(`DROP SCHEMA IF EXISTS ${name}_dbos CASCADE`);
    await pool.query(`DROP TABLE ${name}`).finally(() => pool.end());
  }
}

/** Lends `use` a process that has a place of its own. */
async function withProcess(kind, settings, use) {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-bench-'));
  const place = await createPlace(kind, directory);
  const options = { execArgv: ['--expose-gc'] };
  const child = new Child(require.resolve('./trial'), { place, ...settings }, options);
  try {
    return await use(child, place);
  } finally {
    await child.kill();
    await clear(place);
    fs.rmSync(directory, { recursive: true });
  }
}

/** `inspect` may look at the place before it is cleared. */
const trial = (kind, settings, inspect) =>
  withProcess(kind, settings, async (child, place) => {
    const figures = await child.next();
    await inspect?.(place);
    return figures;
  });

async function startupTrial(step) {
  const child = new Child(require.resolve('./startup'), step);
  return child.next().finally(() => child.kill());
}

async function expressTrial(settings, work) {
  const child = new Child(require.resolve('./express-server'), settings);
  try {
    const port = await child.next();
    await load(port, work);
    await child.ask();
    return { ...(await load(port, work)), ...(await child.ask()) };
  } finally {
    await child.kill();
  }
}

/** The median of each figure. */
function medians(runs) {
  if (typeof runs[0] === 'number') return quantile(runs, 0.5);
  const ofName = (name) => [name, medians(runs.map((run) => run[name]))];
  return Object.fromEntries(Object.keys(runs[0]).map(ofName));
}

/** Gives each contender's medians. They take turns, so that drift in the machine hits all alike. */
async function alternate(contenders, run) {
  const runs = contenders.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [at, contender] of contenders.entries()) runs[at].push(await run(contender));
  }
  return runs.map((each, at) => ({ contender: contenders[at], ...medians(each) }));
}

const shown = (cell) =>
  typeof cell === 'number' ? cell.toLocaleString('en', { maximumSignificantDigits: 3 }) : cell;

function printTable(title, head, rows) {
  const lines = [head, head.map(() => '---'), ...rows.map((row) => row.map(shown))];
  console.log(`\n### ${title}\n\n${lines.map((line) => `| ${line.join(' | ')} |`).join('\n')}`);
}

/** A figure, and how it compares with the baseline's. */
const against = (value, base) => `${shown(value)} (${(value / base).toFixed(2)}x)`;

/** Two cells: the median of the rounds' ratios, and their range. */
function ratioCells(ratios) {
  const [ratio, ...range] = [medians(ratios), Math.min(...ratios), Math.max(...ratios)].map(
    (it) => `${it.toFixed(2)}x`,
  );
  return [ratio, range.join(' to ')];
}

module.exports = {
  ROUNDS,
  against,
  alternate,
  expressTrial,
  medians,
  printTable,
  ratioCells,
  startupTrial,
  trial,
  withProcess,
};
