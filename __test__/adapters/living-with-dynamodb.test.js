'use strict';

const { IdempotencyConfig, makeIdempotent } = require('@aws-lambda-powertools/idempotency');
const { DynamoDBPersistenceLayer } = require('@aws-lambda-powertools/idempotency/dynamodb');
const { ScanCommand, UpdateItemCommand } = require('@aws-sdk/client-dynamodb');
const { DynamoAdapter } = require('../..');
const { SECRET, gate, never, newPlace, open, refused, times } = require('../support');
const { sleep, untilState } = require('../support');
const { isAnswer, wireTo } = require('../support/dynamo-wire');
const { listed } = require('../support/operations');
const { interrupt } = require('../support/steps');
const { testFrom } = require('../support/versions');

const ref = { key: 'order-1' };

async function openWired(options) {
  const place = await newPlace('dynamodb');
  const wire = await wireTo(place.port);
  const opened = await open({ ...place, port: wire.port }, options);
  const items = async () =>
    (await opened.client.send(new ScanCommand({ TableName: place.name }))).Items;
  return { ...opened, wire, items, rival: (await open(place, options)).store };
}

/** Gives `fault` for the first `count` requests that match. */
const atFirst =
  (count, fault, matches = () => true) =>
  (request) =>
    matches(request) && count-- > 0 ? fault : undefined;

describe('on the wire', () => {
  test('every read is consistent, every write has a condition, and none is a transaction', async () => {
    const { store, wire } = await openWired({ secret: SECRET });
    const scoped = { ...ref, scope: 'acme' };
    await interrupt(store, ({ step }) => step('a', () => 1), scoped);
    await store.execute(scoped, () => 1);
    await store.release(ref, (await store.reserve(ref)).token);
    await Promise.all([store.inspect(scoped), listed(store), store.reseal(), store.cleanup()]);
    await store.forgetScope('acme');
    const shapes = wire.requests.map(({ action, input }) =>
      [action, input.ConsistentRead ?? 'ConditionExpression' in input].join(' '),
    );
    expect(new Set(shapes)).toEqual(
      new Set(['PutItem true', 'DeleteItem true', 'GetItem true', 'Scan true']),
    );
  });

  test('the table is idempotency_keys by default', async () => {
    const { client, wire } = await openWired();
    const { store } = await open('memory', { adapter: new DynamoAdapter(client) });
    await store.inspect(ref).catch(() => {});
    expect(wire.requests.at(-1).input.TableName).toBe('idempotency_keys');
  });

  test('saveIn is refused', async () => {
    const { store, client } = await openWired();
    await refused(
      store.execute(ref, ({ saveIn }) => saveIn(client, 1)),
      'INVALID_ARGUMENT',
    );
  });

  test('expires_at is in seconds, and never before the record expires', async () => {
    const { store, items } = await openWired({ ttlMs: 100_000, inFlightTtlMs: 30_000 });
    const secondsLeft = async () => (await items())[0].expires_at.N - Date.now() / 1000;
    const { token } = await store.reserve(ref);
    await store.renew(ref, token);
    expect(await secondsLeft()).toBeCloseTo(140, -1);
    await store.complete(ref, token, 1);
    expect(await secondsLeft()).toBeCloseTo(100, -1);
  });

  test('a global table is reported', async () => {
    const { store, wire } = await openWired({ secret: SECRET });
    wire.fault = ({ action }) =>
      action === 'DescribeTable' ? { Table: { Replicas: [{ RegionName: 'a' }] } } : undefined;
    expect(await store.check()).toMatchObject([{ code: 'GLOBAL_TABLE' }]);
  });
});

describe('beside Powertools', () => {
  /** Gives its guard of `work`, on the same table and wire. */
  function powertools({ client, place }, work, leaseMs = 60_000) {
    const settings = { tableName: place.name, awsSdkV3Client: client };
    const config = new IdempotencyConfig({});
    config.registerLambdaContext({ getRemainingTimeInMillis: () => leaseMs });
    const persistenceStore = new DynamoDBPersistenceLayer(settings);
    const guarded = makeIdempotent((_key) => work(), { persistenceStore, config });
    return () => guarded('order-1');
  }

  // Powertools itself fails on older clients.
  testFrom('@aws-sdk/client-dynamodb', '3.500')(
    'a first call and a replay take no more requests',
    async () => {
      const it = await openWired();
      const counts = [];
      const [ours, theirs] = [() => it.store.execute(ref, () => 1), powertools(it, () => 1)];
      for (const call of [ours, ours, theirs, theirs]) {
        await call();
        counts.push(it.wire.requests.splice(0).length);
      }
      expect(counts).toEqual([2, 1, 2, 1]);
    },
  );

  test('a replaced owner is fenced', async () => {
    const [{ store, rival }, late] = [await openWired({ inFlightTtlMs: 100 }), gate()];
    const first = store.execute(ref, () => late);
    await untilState(rival, ref, 'abandoned');
    await rival.execute(ref, () => 'second');
    late.open('late');
    expect(await first).toMatchObject({ leaseLost: true });
    expect((await store.execute(ref, never)).value).toBe('second');
  });

  test.each([
    ['letters', 'x'.repeat(500_000)],
    ['characters of three bytes', '€'.repeat(150_000)],
  ])('an answer of too many %s for an item never runs twice', async (_what, value) => {
    const { store, rival } = await openWired();
    expect(await store.execute(ref, () => value)).toMatchObject({ value, unsaved: true });
    await refused(rival.execute(ref, never), 'RESULT_UNAVAILABLE');
  });

  test.each([
    ['reserve', undefined],
    ['save', isAnswer],
  ])('a %s that the SDK sends twice is known for its own', async (_what, matches) => {
    const { store, wire, seen } = await openWired();
    wire.fault = atFirst(1, 'lose reply', matches);
    expect(await store.execute(ref, () => 1)).toEqual({ value: 1, cached: false });
    expect([wire.requests.length, seen()]).toEqual([3, ['run']]);
  });
});

test('throttling does not cost the answer', async () => {
  const { store, rival, wire } = await openWired();
  wire.fault = atFirst(10, 'throttle', isAnswer);
  await store.execute(ref, () => 1);
  await store.flush();
  expect((await rival.execute(ref, never)).value).toBe(1);
  expect(wire.requests.filter(isAnswer).map(({ input }) => input.Item.record.B)).toEqual(
    times(11, () => wire.requests.at(-1).input.Item.record.B),
  );
});

test('a reservation that is plainly refused leaves nothing to give back', async () => {
  // One that timed out would have to be given back.
  const { store, wire } = await openWired({ storeTimeoutMs: 50_000 });
  wire.fault = () => 'throttle';
  await refused(store.execute(ref, never), 'STORE_UNAVAILABLE');
  await store.flush();
  expect(new Set(wire.requests.map(({ action }) => action))).toEqual(new Set(['PutItem']));
});

test('a renewal that lands late cuts no lease short', async () => {
  const { store, client, wire, items } = await openWired();
  const { token } = await store.reserve(ref);
  await store.renew(ref, token);
  const { input } = wire.requests.at(-1);
  await sleep(5);
  await store.renew(ref, token);
  const before = await items();
  await expect(client.send(new UpdateItemCommand(input))).rejects.toThrow('conditional');
  expect(await items()).toEqual(before);
});

test("silent requests do not use up the SDK's sockets", async () => {
  const { store, wire } = await openWired({ storeTimeoutMs: 1500 });
  wire.fault = () => 'silence';
  const call = (key) => store.execute({ key }, never);
  await Promise.all(times(60, (at) => refused(call(`${at}`), 'STORE_UNAVAILABLE')));
  wire.fault = () => {};
  await untilState(store, ref, 'absent');
});

test('a clock that is up to a third of a lease ahead steals no key', async () => {
  const { store, rival } = await openWired({ inFlightTtlMs: 60_000 });
  const now = Date.now();
  await store.reserve(ref);
  const clock = jest.spyOn(Date, 'now').mockReturnValue(now + 79_999);
  await refused(rival.execute(ref, never), 'IN_FLIGHT');
  clock.mockReturnValue(now + 100_000);
  expect((await rival.execute(ref, () => 1)).recovered).toBe(true);
});

test('the longest scope and key fit a partition key', async () => {
  const { store, items } = await openWired();
  const longest = { key: '€'.repeat(255), scope: '€'.repeat(255) };
  await store.execute(longest, () => 1);
  expect(Buffer.byteLength((await items())[0].id.S)).toBeLessThanOrEqual(2048);
  expect((await store.forgetScope(longest.scope)).forgotten).toBe(1);
});

test('forgetScope erases items that have expired, which DynamoDB keeps for days', async () => {
  const { store, items } = await openWired();
  await store.execute({ ...ref, scope: 'acme', ttlMs: 1 }, () => 'private');
  await sleep(5);
  await store.forgetScope('acme');
  expect(await items()).toEqual([]);
});

test("results of steps past the store's limit are unavailable, and the rest go on", async () => {
  const { store } = await openWired({ secret: SECRET });
  const { value } = await store.execute(ref, async ({ step }) => {
    await refused(
      step('large', () => 'x'.repeat(101 << 10)),
      'RESULT_UNAVAILABLE',
    );
    return (await step('fits', () => '"'.repeat(25 << 10))).length;
  });
  expect(value).toBe(25 << 10);
});
