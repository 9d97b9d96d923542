'use strict';

// What a handler can do. Each gets its context, and its `run`: an entry of the history, with the
// `process`, `link` and `database` that it may use.

const work = ({ process, random, plan }) =>
  process.clock.sleep(random.between(1, random.chance(0.2) ? 2 * plan.leaseMs : 50));

function fail(run) {
  run.failedAt = run.process.now;
  throw new Error('declined');
}

/** Saves in a transaction, and ends that. A broken connection rolls it back, as it would in SQL. */
async function transact({ saveIn }, run, commits) {
  const { process, link, database } = run;
  const tx = { process };
  // Its work counts only if it commits.
  run.failedAt = process.now;
  await work(run);
  try {
    await saveIn(tx, run.name);
    await link.call(commits ? 'COMMIT' : 'ROLLBACK', run, () => {
      run.hasCommitted ||= database.end(tx, commits);
      if (run.hasCommitted) run.failedAt = undefined;
      return run.hasCommitted;
    });
  } finally {
    database.end(tx, false);
  }
  return run.name;
}

const HANDLERS = {
  returns: (_context, run) => work(run).then(() => run.name),
  'returns at once': (_context, run) => run.name,
  throws: (_context, run) => work(run).then(() => fail(run)),

  blocks(_context, run) {
    run.process.pause(run.random.between(1, run.plan.leaseMs));
    return run.name;
  },

  hangs(_context, run) {
    run.isInDoubt = true;
    return new Promise(() => {});
  },

  async 'keeps, and throws'({ keep }, run) {
    keep();
    await work(run);
    throw new Error('The mail failed');
  },

  async 'keeps, and answers after maxRunMs'({ keep }, run) {
    keep();
    await run.process.clock.sleep(run.plan.maxRunMs + run.random.between(0, run.plan.leaseMs));
    return run.name;
  },

  async abandons({ abandon }, run) {
    await work(run);
    run.isInDoubt = true;
    abandon();
    throw new Error('The provider timed out');
  },

  commits: (context, run) => transact(context, run, true),
  'rolls back, and throws': (context, run) => transact(context, run, false).then(() => fail(run)),
  'rolls back, and returns': (context, run) => transact(context, run, false),
};

module.exports = { HANDLERS, transact, work };
