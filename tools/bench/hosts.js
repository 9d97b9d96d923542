'use strict';

// What the guard costs on each host, beside the last release, and what it costs unguarded routes.
//
// Each figure is a small difference between two large ones. So a round keeps its servers alive side
// by side, and gives them short bursts in turn: a slow spell of the machine then hits all alike.

const path = require('node:path');
const { Child } = require('../../__test__/support/child');
const { HOSTS } = require('../../__test__/support/hosts');
const { lastRelease } = require('../../__test__/support/last-release');
const { load } = require('./load');
const { ROUNDS, medians, printTable, ratioCells } = require('./runner');
const { inTurns } = require('./side-by-side');
const { resultFor } = require('./work');

/** Requests in a burst. BURST=20 is enough to see that the suite works. */
const BURST = Number(process.env.BURST ?? 200);
const TURNS = { warmUp: 9, guarded: 18, settle: 3, open: 14 };

const ROWS = {
  ...Object.fromEntries(HOSTS.map((host) => [host, { host }])),
  'Express with a caller': { host: 'Express', hasCaller: true },
};

const answerText = JSON.stringify(resultFor('0'.repeat(36)));
const WORK = { count: BURST, connections: 8, body: Buffer.from(answerText), answerText };
/** As long as a small JWT. */
const CREDENTIALS = { Authorization: `Bearer ${'t'.repeat(300)}` };
/** The last release warns of a caller with no scope. */
const QUIET = { execArgv: ['--disable-warning=IDEMPOTENCY_SCOPE_MISSING'] };

/** Gives the server's CPU microseconds for each request. */
async function burst({ child, port }, work) {
  await child.ask();
  await load(port, work);
  return (await child.ask()) / work.count;
}

/** In each turn, every server gets a burst of each of `works`. */
const warmUp = (servers, works, turns) =>
  Promise.all(
    Object.values(servers).map(async (server) => {
      for (let at = 0; at < turns; at++) for (const work of works) await burst(server, work);
    }),
  );

/** Gives each turn's costs by server. */
async function costsInTurns(servers, work, count) {
  const costs = await inTurns(Object.values(servers), count, (server) => burst(server, work));
  const ofTurn = (turn) => Object.keys(servers).map((name, at) => [name, costs[at][turn]]);
  return Array.from({ length: count }, (_, turn) => Object.fromEntries(ofTurn(turn)));
}

/** The median cost of the server without oncekey, and of what each other one adds in the same turn. */
function addedCosts(turns) {
  const added = ({ bare, ...others }) => ({
    ...Object.fromEntries(Object.entries(others).map(([name, us]) => [name, us - bare])),
    bare,
  });
  return medians(turns.map(added));
}

/** Each round has new processes, since V8 optimises each a little differently. */
async function round(row, libraries) {
  const servers = {};
  for (const [name, library] of Object.entries(libraries))
    servers[name] = {
      child: new Child(require.resolve('./host-server'), { ...row, library }, QUIET),
    };
  try {
    await Promise.all(Object.values(servers).map(async (it) => (it.port = await it.child.next())));
    const work = { ...WORK, headers: row.hasCaller ? CREDENTIALS : {} };
    const openWork = { ...work, path: '/open/pay' };
    // Both routes from the start, or V8 would optimise again when the second is first used.
    await warmUp(servers, [openWork, work, work], TURNS.warmUp);
    const guarded = addedCosts(await costsInTurns(servers, work, TURNS.guarded));
    if (row.hasCaller) return { guarded };

    const pair = { bare: servers.bare, ours: servers.ours };
    // The guarded route's garbage is not the unguarded one's cost.
    await warmUp(pair, [openWork], TURNS.settle);
    return { guarded, open: addedCosts(await costsInTurns(pair, openWork, TURNS.open)) };
  } finally {
    await Promise.all(Object.values(servers).map(({ child }) => child.kill()));
  }
}

function guardedRow([name, rounds]) {
  const costs = rounds.map((it) => it.guarded);
  const { ours, theirs, bare } = medians(costs);
  return [name, ours, theirs, ...ratioCells(costs.map((it) => it.ours / it.theirs)), bare];
}

function openRow([name, rounds]) {
  const costs = rounds.map((it) => it.open);
  const { ours, bare } = medians(costs);
  return [name, ours, bare, ...ratioCells(costs.map((it) => 1 + it.ours / it.bare))];
}

/** With no `names`, it measures every row. */
async function hosts(names) {
  const ours = path.join(__dirname, '../..');
  const libraries = { bare: undefined, ours, theirs: lastRelease('release') };
  const results = (names.length > 0 ? names : Object.keys(ROWS)).map((name) => [name, []]);
  // A row's rounds are spread over the run, so that one busy minute cannot spoil them all.
  for (let at = 0; at < ROUNDS; at++) {
    for (const [name, rounds] of results) rounds.push(await round(ROWS[name], libraries));
  }
  printTable(
    'Frameworks: CPU µs that the guard adds to a request (target: at most 1.10x)',
    ['', 'This checkout', 'Last release', 'Ratio', 'Range of the rounds', 'A request without it'],
    results.map(guardedRow),
  );
  const withOpenRoute = results.filter(([, rounds]) => rounds[0].open);
  if (withOpenRoute.length === 0) return;
  printTable(
    'Frameworks: CPU µs of an unguarded route, beside a guarded one (target: 1.00x)',
    ['', 'Added', 'In an app with no oncekey', 'Ratio', 'Range of the rounds'],
    withOpenRoute.map(openRow),
  );
}

module.exports = { HOST_ROWS: Object.keys(ROWS), hosts };
