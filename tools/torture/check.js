'use strict';

const { keyHash } = require('../../lib/base/native');
const { ENDINGS, statusAfter } = require('./endings');
const { concerns, isExcused, mayBeAbandoned } = require('./excuses');

const TRANSACTIONAL_MODES = ['transaction', 'session', 'prisma', 'drizzle'];

const isUnavailable = (answer) => answer?.status === 410;
const isUnknown = (answer) =>
  answer !== undefined && !answer.run && !answer.timeoutOf && !isUnavailable(answer);

function groupByKey(entries) {
  const groups = new Map();
  for (const entry of entries) groups.set(entry.key, [...(groups.get(entry.key) ?? []), entry]);
  return (key) => groups.get(key) ?? [];
}

/**
 * The rules. Each gets one key's history, and gives true if that breaks it.
 *
 * An answer can differ from the stored one only if its server reported that it lost the lease,
 * or that it could not save. The second is the gap that docs/guarantees.md describes.
 */
const RULES = {
  'a key is stuck': ({ final }) => !final,

  'a second run has no excuse': ({ runs, ...rest }) =>
    runs.slice(1).some((second, at) => !isExcused({ first: runs[at], second, ...rest })),

  'two answers, with no loss reported': ({ acknowledged, isReported }) =>
    acknowledged.filter((run) => !isReported(run)).length > 1,

  'an acknowledged answer is lost': ({ acknowledged, final, isReported }) =>
    acknowledged.some((run) => run !== final?.run && !isReported(run)),

  // An owner that was paused before its side effect can come after the one that replaced it.
  'a second run did not see recovered': ({ runs }) =>
    runs.filter(({ recovered }) => !recovered).length > 1,

  "'reject' ran twice": ({ mode, runs }) => mode === 'reject' && runs.length > 1,

  'an outcome is unknown outside of reject': ({ mode, final }) =>
    mode !== 'reject' && isUnknown(final),

  "a timeout's answer was replayed": ({ answers }) =>
    answers.some(({ timeoutOf, request }) => timeoutOf && timeoutOf !== request),

  'an answer is not the one that its run gave': ({ answers, runs }) =>
    answers.some(({ run, status }) =>
      runs.some((it) => it.ran === run && statusAfter(it) !== status),
    ),

  'a result is unavailable, though no run ended without one': ({ answers, runs }) =>
    answers.some(isUnavailable) && !runs.some((run) => statusAfter(run) === 410),

  'an unavailable result did not stay so': ({ answers, final }) =>
    answers.some(isUnavailable) && !isUnavailable(final),

  // Under 'reject' this is how a lost late answer shows, since nothing runs again.
  'a key was abandoned with no excuse': ({ runs, answers, final, ...rest }) =>
    isUnknown(final) &&
    runs.some((run) => {
      const refusal = answers.find((it) => isUnknown(it) && it.sentAt > run.at);
      return run.ending && refusal && !mayBeAbandoned({ run, at: refusal.at, ...rest });
    }),

  'a transaction did not leave exactly its one row': ({ mode, rows, acknowledged, final }) =>
    TRANSACTIONAL_MODES.includes(mode) &&
    (rows.length !== 1 || [...acknowledged, final?.run].some((run) => run !== rows[0].run)),
};

/** What happened to the servers of a key's runs at about that time, to help find the cause. */
function surroundings(runs, { outages, strains, ledger, leaseMs }) {
  const stalls = ledger
    .filter((entry) => entry.stalled)
    .map(({ stalled, from, to }) => ({ kind: 'stall', server: stalled, from, to }));
  const isNear = (it) => it.to >= runs[0].at - leaseMs && it.from <= runs.at(-1).at;
  return [...outages, ...strains, ...stalls].filter(
    (it) => runs.some((run) => concerns(it, run)) && isNear(it),
  );
}

/** The ledger's runs, in the order in which they began. */
function runsIn(ledger) {
  const throws = new Map(ledger.filter((it) => it.threwLate).map((it) => [it.threwLate, it.at]));
  return ledger
    .filter((entry) => entry.ran)
    .map((run) => ({ ...run, threwLateAt: throws.get(run.ran) }))
    .sort((a, b) => a.at - b.at);
}

/** Holds what the clients saw against the ledger, the orders table and the outages. */
function check({ keys, ledger, orders, outages, strains = [], leaseMs }) {
  const runsOf = groupByKey(runsIn(ledger));
  const rowsOf = groupByKey(orders);
  const lost = new Set(ledger.map((entry) => entry.lostLease).filter(Boolean));
  const unsaved = new Set(ledger.map((entry) => entry.saveFailed).filter(Boolean));
  const violations = [];
  const figures = {
    keys: keys.size,
    rows: orders.length,
    secondRuns: 0,
    unknown: 0,
    lostLeases: lost.size,
    unstored: 0,
    /** How many keys had a run with the ending that was chosen for them. */
    endings: Object.fromEntries(Object.keys(ENDINGS).map((name) => [name, 0])),
  };

  for (const [key, { mode, ending, final, answers, ...seen }] of keys) {
    const [runs, rows, acknowledged] = [runsOf(key), rowsOf(key), [...seen.acknowledged]];
    const isReported = (run) =>
      lost.has(run) || unsaved.has(`${run.split('.')[0]} ${keyHash('', key)}`);
    const history = { key, mode, ending, final, runs, rows, acknowledged, answers };
    for (const [rule, isBrokenBy] of Object.entries(RULES)) {
      if (!isBrokenBy({ ...history, isReported, outages, leaseMs })) continue;
      const around = surroundings(runs, { outages, strains, ledger, leaseMs });
      const hash = keyHash('', key);
      const storeFailures = ledger.filter(({ failedOn }) => failedOn === hash);
      violations.push({ rule, ...history, around, storeFailures });
    }
    figures.secondRuns += Math.max(0, runs.length - 1);
    figures.unknown += Number(isUnknown(final));
    if (ending && runs.some((run) => run.ending === ending)) figures.endings[ending]++;
    figures.unstored += acknowledged.filter((run) => run !== final?.run && isReported(run)).length;
  }
  return { figures, violations };
}

module.exports = { check };
