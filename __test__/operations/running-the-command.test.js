'use strict';

const { SECRET, never, open, times, untilState } = require('../support');
const { ROOT, outcomeOf } = require('../support/commands');
const { SHARED, fleet } = require('../support/fleet');
const { listed, loseAnswer, openForm } = require('../support/operations');
const { relayTo } = require('../support/remote');

const COMMAND = `${ROOT}/dist/oncekey.js`;
const MODULE = require.resolve('../programs/store-module');
const ref = { key: 'order-1', scope: 'acme' };
const BY_KEY = ['--key', ref.key, '--scope', ref.scope];

function commandOn(place, options) {
  const env = { ...process.env, STORE_SETTINGS: JSON.stringify({ place, options }) };
  const oncekey = async (...args) => {
    const outcome = await outcomeOf(process.execPath, [COMMAND, '--store', MODULE, ...args], {
      env,
    });
    const lines = outcome.stdout.split('\n').filter(Boolean);
    const told = outcome.stderr.split('\n').filter((line) => line && line !== 'connecting');
    return { status: outcome.status, lines, told, json: () => lines.map((it) => JSON.parse(it)) };
  };
  /** On a pseudo-terminal, where `typed` is the answer to its question. */
  oncekey.onTerminal = (typed, ...args) => {
    const line = [process.execPath, COMMAND, '--store', MODULE, ...args].join(' ');
    return outcomeOf('script', ['-qec', line, '/dev/null'], { env, answer: ['[y/N]', typed] });
  };
  return oncekey;
}

async function openWithCommand(form = { kind: 'ioredis' }) {
  const opened = await openForm(form);
  return { ...opened, oncekey: commandOn(opened.place, { secret: form.secret }) };
}

describe.each([...SHARED, 'ioredis cluster'])('on %s', (kind) => {
  test.each([
    ['plain', false, undefined],
    ['hashed and sealed', true, SECRET],
  ])('a charge that a crash cut short is found and put right: %s', async (_, hashKeys, secret) => {
    const { place: bare, server, runs } = await fleet(kind, { hashKeys });
    const place = { ...bare, seal: Boolean(secret) };
    const options = { secret, onAbandoned: 'reject', inFlightTtlMs: 500 };
    const [dying, other] = await Promise.all([
      server({ place, options, dies: 'in the handler' }),
      server({ place, options }),
    ]);
    const as = (tenant) => ({ headers: { tenant } });
    await other(as('globex'));
    await expect(dying(as('acme'))).rejects.toThrow();
    const { store } = await open(place, { secret });
    await untilState(store, { key: 'key-1', scope: 'acme' }, 'abandoned');
    expect((await other(as('acme'))).code).toBe('OUTCOME_UNKNOWN');

    const oncekey = commandOn(place, options);
    const entries = (await oncekey('list', '--scope', 'acme', '--json')).json();
    expect(entries).toMatchObject([{ state: 'abandoned', request: 'POST /pay' }]);
    const outcome = ['--value', '{"id":"ch_1"}', '--status', '201', '--header', 'Location: /ch_1'];
    expect(await oncekey('resolve', '--id', entries[0].id, ...outcome)).toMatchObject({
      status: 0,
      lines: ['Resolved.'],
    });
    expect(await other(as('acme'))).toMatchObject({
      status: 201,
      text: '{"id":"ch_1"}',
      headers: { location: '/ch_1' },
      isReplay: true,
    });
    expect(runs()).toBe(2);
  });
});

test("tables and JSON show a client's control characters escaped", async () => {
  const { store, oncekey } = await openWithCommand();
  const odd = { key: 'a\x1b[2J\nb\x9b\u202e', scope: 'acme' };
  await store.execute(odd, () => 1, { note: '\x07\x7f' });
  const outputs = await Promise.all([
    oncekey('list'),
    oncekey('show', '--key', odd.key, '--scope', 'acme'),
    oncekey('list', '--json'),
  ]);
  for (const { lines } of outputs) expect(lines.join('')).not.toMatch(/[\p{Cc}\u202e]/u);
  const [table, shown, json] = outputs;
  expect(table.lines).toEqual([
    expect.stringMatching(
      /^STATE +STARTED +EXPIRES +REQUEST +STATUS +SCOPE +FUNCTION +KEY +ID +STEPS +METADATA$/,
    ),
    expect.stringMatching(/^completed +\d{4}-.* acme +- +a\\u001b\[2J\\u000ab\\u009b\\u202e /),
  ]);
  expect(shown.lines).toContain('state      completed');
  expect(json.json()).toMatchObject([{ ...odd, metadata: { note: '\x07\x7f' } }]);
});

test('a long list arrives whole, and an empty one says so', async () => {
  const { store, oncekey } = await openWithCommand();
  await Promise.all(times(1500, (at) => store.execute({ key: `${at}` }, () => 1)));
  const [table, json, empty] = await Promise.all([
    oncekey('list'),
    oncekey('list', '--json'),
    oncekey('list', '--state', 'abandoned'),
  ]);
  const distinct = (lines, name) => new Set(lines.map((it) => it.match(name)?.[0])).size;
  expect([distinct(table.lines.slice(1), /::\d+/), distinct(json.lines, /::\d+/)]).toEqual([
    1500, 1500,
  ]);
  expect(empty).toMatchObject({ status: 0, lines: ['No records.'] });
});

test('what deletes needs --yes where there is no terminal', async () => {
  const { store, oncekey } = await openWithCommand();
  for (const key of [ref.key, 'other']) await store.execute({ ...ref, key }, () => 1);
  for (const args of [
    ['forget', ...BY_KEY],
    ['forget-scope', '--scope', 'acme'],
  ]) {
    const told = [expect.stringContaining('--yes')];
    expect(await oncekey(...args)).toMatchObject({ status: 2, told });
  }
  expect(await oncekey('forget', ...BY_KEY, '--yes')).toMatchObject({ status: 0 });
  const erased = await oncekey('forget-scope', '--scope', 'acme', '--yes', '--json');
  expect([erased.status, erased.json()]).toEqual([0, [{ forgotten: 1, inFlight: 0, unknown: 0 }]]);
});

test.each([
  ['forget', BY_KEY],
  ['forget-scope', ['--scope', 'acme']],
])('on a terminal, %s asks first', async (name, args) => {
  const { store, oncekey } = await openWithCommand();
  await store.execute(ref, () => 1);
  expect((await oncekey.onTerminal('\n', name, ...args)).status).toBe(1);
  expect(await listed(store)).toHaveLength(1);
  expect((await oncekey.onTerminal('y\n', name, ...args)).status).toBe(0);
  expect(await listed(store)).toEqual([]);
});

test('forget spares an answer that a retry saved while the question was open', async () => {
  const { store, oncekey, abandon } = await openWithCommand();
  await abandon(ref);
  const yesAfterRetry = () => store.execute(ref, () => 1).then(() => 'y\n');
  expect(await oncekey.onTerminal(yesAfterRetry, 'forget', ...BY_KEY)).toMatchObject({
    status: 1,
    stdout: expect.stringContaining('changed meanwhile'),
  });
  expect((await store.execute(ref, never)).value).toBe(1);
});

test('on a terminal, a long scan shows its progress', async () => {
  const { store, place } = await open('ioredis');
  await Promise.all(times(20, (at) => store.execute({ key: `${at}` }, () => 1)));
  const relay = Object.assign(await relayTo(place.port), { delayMs: 100 });
  const { stdout } = await commandOn({ ...place, port: relay.port }).onTerminal('', 'list');
  expect(stdout).toMatch(/Scanned \d+ records/);
});

test('what it could not do has status 1, and says why', async () => {
  const { store, oncekey } = await openWithCommand();
  await store.reserve(ref);
  await store.execute({ key: 'done' }, () => 1);
  const CASES = [
    [['show', '--key', 'none'], 'no such record'],
    [['resolve', ...BY_KEY, '--value', '1'], 'lease is live'],
    [['resolve', '--key', 'done', '--value', '1'], 'has an answer'],
    [['forget', ...BY_KEY, '--yes'], 'lease is live'],
    [['forget-scope', 'acme', '--yes'], 'in flight were left: 1'],
    [['reseal'], 'no secret'],
  ];
  expect(await Promise.all(CASES.map(([args]) => oncekey(...args)))).toMatchObject(
    CASES.map(([, why]) => ({ status: 1, told: [expect.stringContaining(why)] })),
  );
});

test('misuse has status 2 and one line, and changes nothing', async () => {
  const { store, oncekey } = await openWithCommand();
  await loseAnswer(store, ref);
  const resolve = (...more) => ['resolve', ...BY_KEY, ...more];
  const CASES = [
    [[], 'Give a command'],
    [['toString'], 'no command'],
    [['list', '--tenant', 'a'], 'Unknown option'],
    [['list', '--key', 'a'], 'takes no --key'],
    [['list', 'abandoned'], 'takes no argument'],
    [['list', '--state', 'stuck'], '"abandoned"'],
    [['show'], 'Name the record'],
    [['show', '--id', 'a', '--key', 'b'], 'Name the record'],
    [['show', '--key', ''], '1 to 255'],
    [['forget-scope', '--scope', '', '--yes'], 'needs --scope'],
    [resolve(), 'needs --value'],
    [resolve('--value', 'paid'), 'must be JSON'],
    [resolve('--value', '{"id":12345678901234567891}'), 'would round'],
    [resolve('--value', '1', '--status', 'ok'), '200 to 599'],
    [resolve('--value', '1', '--header', 'Location'), '--header must'],
  ];
  expect(await Promise.all(CASES.map(([args]) => oncekey(...args)))).toMatchObject(
    CASES.map(([, why]) => ({ status: 2, lines: [], told: [expect.stringContaining(why)] })),
  );
  expect((await store.inspect(ref)).state).toBe('unavailable');
});

test('reseal and check report what they found', async () => {
  const { another, oncekey, client, place } = await openWithCommand({
    kind: 'postgres',
    secret: SECRET,
  });
  await (await another({ secret: undefined })).execute(ref, () => 1);
  expect((await oncekey('reseal', '--json')).json()).toEqual([
    { migrated: 1, skipped: 0, reason: null },
  ]);
  expect((await (await another({ requireSealed: true })).execute(ref, never)).value).toBe(1);
  expect(await oncekey('check')).toMatchObject({ status: 0, lines: ['All is well.'] });
  await client.query(`DROP TABLE ${place.name}`);
  const checked = await oncekey('check', '--json');
  expect([checked.status, checked.json()]).toMatchObject([1, [{ code: 'TABLE_MISSING' }]]);
});

test.each(['ioredis', 'node-redis', 'postgres', 'mysql'])(
  '%s out of reach is one line',
  async (kind) => {
    const { place } = await open(kind);
    const relay = await relayTo(place.port);
    relay.down();
    const oncekey = commandOn({ ...place, port: relay.port }, { storeTimeoutMs: 500 });
    const told = [expect.stringMatching(/^oncekey: /)];
    expect(await oncekey('list')).toMatchObject({ status: 1, lines: [], told });
  },
);

test('--help has an example of each command', async () => {
  const { status, lines } = await commandOn({})('--help');
  const examples = lines.flatMap((it) => /^ +oncekey --store \S+ (\S+)/.exec(it)?.[1] ?? []);
  expect([status, examples.join(' ')]).toEqual([
    0,
    'list show resolve forget forget-scope reseal check',
  ]);
});

test('it shows steps, and resolves one', async () => {
  const { store, oncekey } = await openWithCommand();
  const mail = () => store.execute(ref, ({ step }) => step('mail', never, { atMostOnce: true }));
  await expect(mail()).rejects.toThrow('must not run');
  const { lines } = await oncekey('list', '--state', 'abandoned', '--state', 'interrupted');
  expect(lines[1]).toMatch(/^interrupted .* mail:started/);
  const resolve = (step, ...more) =>
    oncekey('resolve', ...BY_KEY, '--step', step, '--value', '"sent"', ...more);
  expect([
    await resolve('mail', '--status', '201'),
    await resolve('male'),
    await resolve('mail'),
  ]).toMatchObject([
    { status: 2 },
    { status: 1, told: ['oncekey: It has no such step'] },
    { status: 0 },
  ]);
  expect((await mail()).value).toBe('sent');
});
