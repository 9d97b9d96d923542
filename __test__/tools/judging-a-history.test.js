'use strict';

// The torture run's checker, on histories whose verdict is known.

const { keyHash } = require('../../lib/base/native');
const { check } = require('../../tools/torture/check');

const key = 'order-1';
const NO_EXCUSE = 'a second run has no excuse';

const run = (server, at, more) => ({
  ran: `${server}.1`,
  key,
  server,
  arrivedAt: at - 5,
  at,
  recovered: true,
  ...more,
});
const first = run('a1', 10_000, { recovered: false });
const second = run('b1', 12_000);
const outage = (kind, from, to, more) => ({ kind, server: 'a1', from, to, ...more });
const kill = outage('kill', 10_010, 10_300);

/** The rules that a key breaks, with a lease of 1 s. By default it ran twice, and `second` won. */
function brokenBy({ mode = 'retry', ledger = [first, second], outages = [], ...rest }) {
  const { acknowledged = [second.ran], orders = [], answers = [] } = rest;
  const final = 'final' in rest ? rest.final : { run: second.ran };
  const keys = new Map([[key, { mode, final, answers, acknowledged: new Set(acknowledged) }]]);
  return check({ keys, ledger, orders, outages, leaseMs: 1000 }).violations.map(({ rule }) => rule);
}

test('one run with one answer breaks no rule', () => {
  expect(brokenBy({ ledger: [{ ...second, recovered: false }] })).toEqual([]);
});

test.each([
  ['its server was killed', kill],
  ['its server was paused past the lease', outage('pause', 10_010, 11_100)],
  ['its server was cut off past the lease', outage('break', 10_010, 11_100)],
  ['every server was cut off past the lease', { kind: 'delay', from: 10_010, to: 11_100 }],
  ['its own row was locked past the lease', { kind: 'delay', key, from: 10_010, to: 11_100 }],
])('a second run is excused if %s', (_name, cause) => {
  expect(brokenBy({ outages: [cause] })).toEqual([]);
});

test.each([
  ['nothing happened', []],
  ['another server was killed', [{ ...kill, server: 'c1' }]],
  ['the server of the second run was cut off', [outage('break', 9000, 11_900, { server: 'b1' })]],
  ["an earlier process in its server's seat was killed", [{ ...kill, server: 'a0' }]],
  ['its server was killed only afterwards', [outage('kill', 12_001, 12_300)]],
  ['its server had been cut off before it started', [outage('break', 8000, 9999)]],
  ['its server was cut off for no more than the lease', [outage('break', 10_010, 11_010)]],
  ['its server was paused for less than the lease', [outage('pause', 10_010, 10_500)]],
  ['another row was locked', [{ kind: 'delay', key: 'order-2', from: 10_010, to: 11_900 }]],
])('a second run is not excused if %s', (_name, outages) => {
  expect(brokenBy({ outages })).toEqual([NO_EXCUSE]);
});

test('nothing that a server reports of itself excuses a second run', () => {
  const reports = [
    { lostLease: first.ran, key },
    { saveFailed: `a1 ${keyHash('', key)}` },
    { stalled: 'a1', from: 10_010, to: 11_900 },
  ];
  expect(brokenBy({ ledger: [first, second, ...reports] })).toEqual([NO_EXCUSE]);
});

test('a third run needs an excuse of its own', () => {
  const ledger = [first, run('c1', 11_500), second];
  expect(brokenBy({ ledger, outages: [kill] })).toEqual([NO_EXCUSE]);
  const another = outage('kill', 11_510, 11_800, { server: 'c1' });
  expect(brokenBy({ ledger, outages: [kill, another] })).toEqual([]);
});

test('the first owner may start last after a pause, but not after a late reply', () => {
  const ledger = [second, run('a1', 12_501, { arrivedAt: 10_000, recovered: false })];
  expect(brokenBy({ ledger, outages: [outage('pause', 10_010, 12_500)] })).toEqual([]);
  expect(brokenBy({ ledger, outages: [outage('delay', 10_010, 12_500)] })).toEqual([NO_EXCUSE]);
});

test('a short break excuses a transaction, which it rolls back, and a short delay does not', () => {
  const transaction = { mode: 'transaction', orders: [{ key, run: second.ran }] };
  const after = (kind) => brokenBy({ ...transaction, outages: [outage(kind, 10_010, 10_020)] });
  expect([after('break'), after('delay')]).toEqual([[], [NO_EXCUSE]]);
});

test('an answer may be lost only if its server reported that', () => {
  const history = { outages: [kill], acknowledged: [first.ran, second.ran] };
  expect(brokenBy(history)).toEqual([
    'two answers, with no loss reported',
    'an acknowledged answer is lost',
  ]);
  for (const report of [{ lostLease: first.ran }, { saveFailed: `a1 ${keyHash('', key)}` }]) {
    expect(brokenBy({ ...history, ledger: [first, second, report] })).toEqual([]);
  }
});

test.each([
  ['a key is stuck', { final: undefined, acknowledged: [] }],
  ['a second run did not see recovered', { ledger: [first, { ...second, recovered: false }] }],
  ["'reject' ran twice", { mode: 'reject' }],
  ['an outcome is unknown outside of reject', { final: {}, acknowledged: [] }],
  ['a transaction did not leave exactly its one row', { mode: 'transaction' }],
  [
    'a transaction did not leave exactly its one row',
    { mode: 'transaction', orders: [first, second].map(({ ran }) => ({ key, run: ran })) },
  ],
])('even after a kill it objects that %s', (rule, history) => {
  expect(brokenBy({ outages: [kill], ...history })).toEqual([rule]);
});

describe('a handler that does not end with a prompt 201', () => {
  const ABANDONED = 'a key was abandoned with no excuse';
  const UNFLAGGED = 'a second run did not see recovered';
  const unavailable = { status: 410 };
  const unknown = { status: 409, sentAt: 11_500, at: 11_510 };
  const answerOf = ({ ran }, status = 201) => ({ run: ran, status });
  const threwAt = (at) => ({ threwLate: first.ran, at });

  /** `first` has the ending, `more` follows it in the ledger, and the last answer is the audit's. */
  const verdict = (ending, answers, { more = [], ...rest } = {}) =>
    brokenBy({
      ledger: [{ ...first, ending }, ...more],
      acknowledged: answers.map((it) => it.run).filter(Boolean),
      answers,
      final: answers.at(-1),
      ...rest,
    });

  const KEPT = [
    ['lateAnswer', answerOf(first)],
    ['noAnswer', unavailable],
    ['redirect', answerOf(first, 303)],
    ['unserialisable', answerOf(first, 500)],
    ['keptThrow', answerOf(first, 500)],
  ];

  test.each(KEPT)('%s gives every retry %j', (ending, answer) => {
    expect(verdict(ending, [answer, answer])).toEqual([]);
  });

  test.each(KEPT)('%s runs again only after an outage', (ending) => {
    expect(verdict(ending, [answerOf(second)], { more: [second] })).toEqual([NO_EXCUSE]);
    expect(verdict(ending, [answerOf(second)], { more: [second], outages: [kill] })).toEqual([]);
  });

  test.each(KEPT)("%s is refused under 'reject' only after an outage", (ending) => {
    const after = (outages) => verdict(ending, [unknown], { mode: 'reject', outages });
    expect(after([])).toEqual([ABANDONED]);
    expect(after([outage('kill', 11_600, 11_900)])).toEqual([ABANDONED]);
    expect(after([kill])).toEqual([]);
  });

  test("a timeout's answer is for its own request alone", () => {
    const seenBy = (request) => [{ status: 503, timeoutOf: 7, request }, answerOf(first)];
    expect(verdict('lateAnswer', seenBy(7))).toEqual([]);
    expect(verdict('lateAnswer', seenBy(8))).toEqual(["a timeout's answer was replayed"]);
  });

  test.each([undefined, 'lateAnswer', 'lateThrow', 'redirect', 'unserialisable', 'keptThrow'])(
    'the ending %s never gives 410',
    (ending) => {
      expect(verdict(ending, [unavailable], { outages: [kill] })).toEqual([
        'a result is unavailable, though no run ended without one',
      ]);
    },
  );

  test('a 410 is for good', () => {
    const history = { more: [second], outages: [kill] };
    expect(verdict('noAnswer', [unavailable, answerOf(second)], history)).toEqual([
      'an unavailable result did not stay so',
    ]);
  });

  test.each(['redirect', 'unserialisable', 'keptThrow'])('%s never replays as a 201', (ending) => {
    expect(verdict(ending, [answerOf(first)])).toEqual([
      'an answer is not the one that its run gave',
    ]);
  });

  test('a redirect does not change its Location', () => {
    const answers = [answerOf(first, 303), answerOf(second, 303)];
    expect(verdict('redirect', answers)).toContain('two answers, with no loss reported');
  });

  test('a throw after a timeout allows a recovered run, once it has happened', () => {
    const after = (...more) => verdict('lateThrow', [answerOf(second)], { more });
    expect(after(threwAt(10_100), second)).toEqual([]);
    expect(after(threwAt(10_100), { ...second, recovered: false })).toEqual([UNFLAGGED]);
    expect(after(threwAt(12_100), second)).toEqual([NO_EXCUSE]);
    expect(after(threwAt(10_100), run('c1', 11_500), second)).toEqual([NO_EXCUSE]);
  });

  test("a throw after a timeout is refused under 'reject'", () => {
    const after = (answer, ...more) =>
      verdict('lateThrow', [answer], { mode: 'reject', more: [threwAt(10_100), ...more] });
    expect(after(unknown)).toEqual([]);
    expect(after(answerOf(second), second)).toEqual(["'reject' ran twice"]);
  });
});
