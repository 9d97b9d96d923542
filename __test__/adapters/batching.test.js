'use strict';

const { PostgresAdapter, RedisAdapter } = require('../..');
const { ioredis, postgresPool } = require('../support/backends');
const { ports } = require('../support/servers');
const { defer, never, newPlace, open, times } = require('../support');

const runAll = (store, keys) =>
  Promise.allSettled(keys.map((key) => store.execute({ key }, () => key)));
const statuses = (outcomes) => outcomes.map(({ status }) => status);
const KEYS = times(64, (at) => `key-${at}`);
const ALL_FULFILLED = times(64, () => 'fulfilled');

describe('Redis', () => {
  test.each(['ioredis', 'node-redis', 'ioredis cluster', 'node-redis cluster'])(
    '%s survives SCRIPT FLUSH, with keys in many slots',
    async (kind) => {
      const { store } = await open(kind);
      await runAll(store, KEYS);
      for (const port of [ports().redis, ...ports().cluster]) {
        const admin = ioredis(port);
        await admin.script('FLUSH').finally(() => admin.disconnect());
      }
      const replays = await runAll(store, KEYS);
      expect(replays.map(({ value }) => value)).toMatchObject(KEYS.map((value) => ({ value })));
      expect(replays.every(({ value }) => value.cached)).toBe(true);
    },
  );

  test.each(['ioredis', 'ioredis cluster'])(
    '%s works with set, get and eval alone',
    async (kind) => {
      const { client, place } = await open(kind);
      const bare = Object.fromEntries(
        ['set', 'get', 'eval'].map((it) => [it, client[it].bind(client)]),
      );
      const { store } = await open(place, {
        adapter: new RedisAdapter(bare, { keyPrefix: place.name }),
      });
      expect(statuses(await runAll(store, KEYS))).toEqual(ALL_FULFILLED);
    },
  );

  test('a key of another type fails only its own call, and other text is refused', async () => {
    const { store, client, place } = await open('ioredis');
    await client.lpush(`${place.name}:::list`, 'x');
    await client.set(`${place.name}:::text`, '1');
    const [list, text, good] = await runAll(store, ['list', 'text', 'good']);
    expect(list.reason.code).toBe('IDEMPOTENCY_STORE_UNAVAILABLE');
    expect(text.reason.code).toBe('IDEMPOTENCY_RECORD_UNREADABLE');
    expect(good.value.value).toBe('good');
  });
});

describe('Postgres', () => {
  describe.each([
    ['first calls', 1],
    ['replays', 2],
  ])('after a batch of %s', (_name, rounds) => {
    async function openUsed() {
      const opened = await open('postgres', { storeTimeoutMs: 2000 });
      for (let round = 0; round < rounds; round++) await runAll(opened.store, ['old', 'expired']);
      return opened;
    }

    test('a row that breaks a constraint fails only its own call', async () => {
      const { store, client, place } = await openUsed();
      await client.query(`ALTER TABLE ${place.name} ADD CHECK (key <> '::bad')`);
      const outcomes = await runAll(store, [...KEYS, 'bad']);
      expect(statuses(outcomes)).toEqual([...ALL_FULFILLED, 'rejected']);
    });

    test('one batch settles new, finished, expired and repeated keys', async () => {
      const { store, client, place } = await openUsed();
      await client.query(`UPDATE ${place.name} SET expires_at = now() WHERE key = '::expired'`);
      const keys = ['new', 'old', 'expired', 'new', 'old', 'expired'];
      const replies = await Promise.all(keys.map((key) => store.reserve({ key })));
      expect(replies.map(({ outcome }) => outcome)).toEqual([
        ...['reserved', 'completed', 'reserved'],
        ...['in_flight', 'completed', 'in_flight'],
      ]);
    });

    test('a batch does not wait for a row that another transaction is writing', async () => {
      const { store, client, place } = await openUsed();
      const other = await client.connect();
      defer(() => other.release(true));
      await other.query(`BEGIN; UPDATE ${place.name} SET token = 'x' WHERE key = '::old'`);
      expect(statuses(await runAll(store, [...KEYS.slice(1), 'old']))).toEqual(ALL_FULFILLED);
    });
  });

  test('a missing table is named as the cause', async () => {
    const { store, client, place } = await open('postgres');
    await client.query(`DROP TABLE ${place.name}`);
    await expect(store.execute({ key: 'k' }, never)).rejects.toMatchObject({ reason: '42P01' });
  });

  test.each(['read\\ committed', 'serializable'])(
    'batches in opposite orders run each key once, at %s',
    async (level) => {
      const place = await newPlace('postgres');
      const onOwnPool = async () => {
        const pool = postgresPool(place.port, {
          options: `-c default_transaction_isolation=${level}`,
        });
        defer(() => pool.end());
        const adapter = new PostgresAdapter(pool, { table: `public.${place.name}` });
        return (await open(place, { adapter, waitMs: 20_000, storeTimeoutMs: 20_000 })).store;
      };
      const [one, other] = [await onOwnPool(), await onOwnPool()];
      for (const round of 'abcde') {
        const keys = KEYS.map((key) => key + round);
        const outcomes = await Promise.all([runAll(one, keys), runAll(other, keys.toReversed())]);
        expect(outcomes.map(statuses)).toEqual([ALL_FULFILLED, ALL_FULFILLED]);
        expect(outcomes.flat().filter(({ value }) => !value.cached)).toHaveLength(64);
      }
    },
  );
});

test.each([
  ['ioredis', () => jest.spyOn(require('ioredis').prototype, 'sendCommand')],
  ['postgres', () => jest.spyOn(require('pg').Client.prototype, 'query')],
])(
  'on %s the calls of one turn share one command to reserve and one to save',
  async (kind, spy) => {
    const { store } = await open(kind, { storeTimeoutMs: 50_000 });
    await Promise.all(KEYS.map((key) => store.execute({ key: `warm-${key}` }, () => 1)));
    const sent = spy();
    const owners = await Promise.all(KEYS.map((key) => store.reserve({ key })));
    expect(sent).toHaveBeenCalledTimes(1);
    const saves = KEYS.map((key, at) => store.complete({ key }, owners[at].token, at));
    expect(await Promise.all(saves)).not.toContain(false);
    expect(sent).toHaveBeenCalledTimes(2);
  },
);
