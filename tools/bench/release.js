'use strict';

// This checkout beside the last release, so that a change that costs speed shows.

const { lastRelease } = require('../../__test__/support/last-release');
const { medians, printTable, ratioCells } = require('./runner');
const { expressRounds, storeRounds } = require('./side-by-side');

const BOTH = ['oncekey', 'last release'];

const STORES = {
  Memory: ['memory', 200_000],
  SQLite: ['sqlite', 12_800],
  Redis: ['ioredis', 30_000],
  Postgres: ['postgres', 16_000],
  MariaDB: ['mysql', 16_000],
};

function rowOf(name, rounds, rateOf) {
  const rates = rounds.map((round) => round.map(rateOf));
  const ratios = rates.map(([ours, theirs]) => ours / theirs);
  return [name, ...Object.values(medians(rates)), ...ratioCells(ratios)];
}

async function release() {
  // Built now, and not by the first trial.
  lastRelease('release');
  const rows = [];
  for (const [name, [kind, count]] of Object.entries(STORES)) {
    const rounds = await storeRounds(kind, BOTH, { count, callers: 64 });
    rows.push(rowOf(`${name}, first calls`, rounds, ({ first }) => first.rate));
    rows.push(rowOf(`${name}, replays`, rounds, ({ replay }) => replay.rate));
  }
  rows.push(rowOf('Express, by CPU time', await expressRounds(BOTH), ({ cpuUs }) => 1e6 / cpuUs));
  printTable(
    'Against the last release: stores with 64 callers, and Express',
    ['A second', 'This checkout', 'Last release', 'Ratio', 'Range of the rounds'],
    rows,
  );
}

module.exports = { release };
