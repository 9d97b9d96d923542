'use strict';

// This checkout beside the last release, so that a change that costs speed shows.

const { lastRelease } = require('../../__test__/support/last-release');
const { ROUNDS, expressTrial, medians, printTable, ratioCells, trial } = require('./runner');
const { resultFor } = require('./work');

const [OURS, THEIRS] = ['oncekey', 'last release'];

/** Each workload gives its rates by name. */
const onStore = (kind, count) => async (contender) => {
  const { first, replay } = await trial(kind, { trial: 'rate', contender, count, callers: 64 });
  return { 'first calls': first.rate, replays: replay.rate };
};

async function onExpress(contender) {
  const body = Buffer.from(JSON.stringify(resultFor('0'.repeat(36))));
  const work = { count: 10_000, connections: 32, body };
  return { requests: (await expressTrial({ contender, parsesJson: true }, work)).rate };
}

const WORKLOADS = {
  Memory: onStore('memory', 200_000),
  SQLite: onStore('sqlite', 12_800),
  Redis: onStore('ioredis', 30_000),
  Postgres: onStore('postgres', 8000),
  MariaDB: onStore('mysql', 8000),
  Express: onExpress,
};

/** Each goes first in every other round, so that neither gains from its place. */
async function rounds(run) {
  const all = [];
  for (let at = 0; at < ROUNDS; at++) {
    const round = {};
    for (const name of at % 2 ? [THEIRS, OURS] : [OURS, THEIRS]) round[name] = await run(name);
    all.push(round);
  }
  return all;
}

async function release() {
  // Built now, and not by the first trial.
  lastRelease('release');
  const rows = [];
  for (const [workload, run] of Object.entries(WORKLOADS)) {
    const all = await rounds(run);
    const { [OURS]: ours, [THEIRS]: theirs } = medians(all);
    for (const name in ours) {
      const ratios = all.map((round) => round[OURS][name] / round[THEIRS][name]);
      rows.push([`${workload}, ${name}`, ours[name], theirs[name], ...ratioCells(ratios)]);
    }
  }
  printTable(
    'Against the last release: stores with 64 callers, and Express',
    ['A second', 'This checkout', 'Last release', 'Ratio', 'Range of the rounds'],
    rows,
  );
}

module.exports = { release };
