'use strict';

// Contenders whose processes live side by side, and take turns at slices of their work. A slow spell
// of the machine then hits all alike. Slices are summed, so that every pause for garbage counts.

const { Child } = require('../../__test__/support/child');
const { load } = require('./load');
const { ROUNDS, medians, withProcess } = require('./runner');
const { resultFor } = require('./work');

const MOST_SLICES = 10;
const LEAST_CALLS_OF_A_CALLER = 10;
const EXPRESS_WORK = {
  count: 1200,
  connections: 32,
  body: Buffer.from(JSON.stringify(resultFor('0'.repeat(36)))),
};

const sum = (slices, figureOf) => slices.reduce((total, it) => total + figureOf(it), 0);

/** Gives each member's figures, slice by slice. Another member goes first in each turn. */
async function inTurns(members, turns, measure) {
  const figures = members.map(() => []);
  for (let turn = 0; turn < turns; turn++) {
    for (const offset of members.keys()) {
      const at = (turn + offset) % members.length;
      figures[at].push(await measure(members[at], turn));
    }
  }
  return figures;
}

const ofSlices = (slices) => ({
  rate: slices.length / sum(slices, ({ rate }) => 1 / rate),
  p99Ms: medians(slices.map(({ p99Ms }) => p99Ms)),
  stallMs: Math.max(...slices.map(({ stallMs }) => stallMs)),
  rssMb: slices.at(-1).rssMb,
});

async function storeRound(kind, contenders, { count, callers }) {
  const turns = Math.min(MOST_SLICES, Math.ceil(count / callers / LEAST_CALLS_OF_A_CALLER));
  async function measure(children) {
    const phase = (cached) => inTurns(children, turns, (it, slice) => it.ask({ slice, cached }));
    const [first, replay] = [await phase(false), await phase(true)];
    return first.map((slices, at) => ({ first: ofSlices(slices), replay: ofSlices(replay[at]) }));
  }
  function start(children) {
    const contender = contenders[children.length];
    if (!contender) return measure(children);
    return withProcess(kind, { trial: 'rate', contender, count, callers, turns }, async (child) => {
      await child.next();
      return start([...children, child]);
    });
  }
  return start([]);
}

/** `execPath` is the Node that runs the servers. */
async function expressRound(contenders, execPath) {
  const file = require.resolve('./express-server');
  const servers = contenders.map((contender) => ({
    child: new Child(file, { contender, parsesJson: true }, { execPath }),
  }));
  try {
    await Promise.all(servers.map(async (it) => (it.port = await it.child.next())));
    async function burst({ child, port }) {
      await child.ask();
      return { ...(await load(port, EXPRESS_WORK)), ...(await child.ask()) };
    }
    await inTurns(servers, MOST_SLICES, burst);
    return (await inTurns(servers, MOST_SLICES, burst)).map((slices) => ({
      ...ofSlices(slices),
      cpuUs: sum(slices, ({ cpuUs }) => cpuUs) / slices.length / EXPRESS_WORK.count,
    }));
  } finally {
    await Promise.all(servers.map(({ child }) => child.kill()));
  }
}

/** Gives for each round the figures of each contender. Each has new processes. */
async function inRounds(round) {
  const rounds = [];
  while (rounds.length < ROUNDS) rounds.push(await round());
  return rounds;
}

const storeRounds = (...what) => inRounds(() => storeRound(...what));
const expressRounds = (...what) => inRounds(() => expressRound(...what));

module.exports = { expressRounds, inTurns, storeRounds };
