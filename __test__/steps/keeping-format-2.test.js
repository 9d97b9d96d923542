'use strict';

const { createHash } = require('node:crypto');
const fs = require('node:fs');
const path = require('node:path');
const { PutItemCommand } = require('@aws-sdk/client-dynamodb');
const { DynamoAdapter, MongoAdapter } = require('../..');
const { MysqlAdapter, PostgresAdapter, RedisAdapter, SqliteAdapter } = require('../..');
const {
  DOCUMENTS,
  SECRET,
  gate,
  never,
  open,
  refused,
  tempDir,
  untilState,
} = require('../support');
const { safeGate } = require('../support/bank');
const { createTable } = require('../support/dynamo');
const { lastRelease } = require('../support/last-release');
const { listed } = require('../support/operations');
const { start } = require('../support/programs');
const { interrupt, ref, statesOf } = require('../support/steps');

const FIXTURES = path.join(__dirname, '..', 'fixtures', 'format-2');
const rowsOf = (name) => require(path.join(FIXTURES, 'rows.json'))[name];

const documentsOf = (name) => require('../fixtures/format-2-documents/documents.json')[name];

const LOADERS = {
  sqlite(form) {
    const copy = path.join(tempDir(), 'keys.db');
    fs.copyFileSync(path.join(FIXTURES, `sqlite-${form}.db`), copy);
    return new SqliteAdapter({ path: copy, seal: form === 'sealed' });
  },
  async redis(form) {
    const { client } = await open('ioredis');
    for (const { key, value, ms } of rowsOf(`redis-${form}`))
      await client.set(key, value, 'PX', ms);
    return new RedisAdapter(client, { keyPrefix: `steps_${form}:` });
  },
  async postgres(form) {
    const [{ client }, table] = [await open('postgres'), `steps_${form}`];
    await client.query(`DROP TABLE IF EXISTS ${table}; ${PostgresAdapter.schemaSql(table)}`);
    const insert = `INSERT INTO ${table} SELECT * FROM jsonb_populate_recordset(NULL::${table}, $1)`;
    await client.query(insert, [JSON.stringify(rowsOf(`postgres-${form}`))]);
    return new PostgresAdapter(client, { table });
  },
  async mysql(form) {
    const [{ client }, table] = [await open('mysql'), `steps_${form}`];
    await client.query(`DROP TABLE IF EXISTS ${table}`);
    await client.query(MysqlAdapter.schemaSql(table));
    for (const row of rowsOf(`mysql-${form}`))
      await client.query(`INSERT INTO ${table} SET ?`, row);
    return new MysqlAdapter(client, { table });
  },
};

const DOCUMENT_LOADERS = {
  async mongodb(form) {
    const [{ client }, collection] = [await open('mongodb'), `steps_${form}`];
    const { EJSON } = require('mongodb').BSON;
    await client.db().dropCollection(collection);
    await client
      .db()
      .collection(collection)
      .insertMany(documentsOf(`mongodb-${form}`).map((it) => EJSON.deserialize(it)));
    return new MongoAdapter(client.db(), { collection });
  },
  async dynamodb(form) {
    const [{ client, place }, table] = [await open('dynamodb'), `steps_${form}`];
    await createTable(place.port, DynamoAdapter.tableDefinition(table)).catch(() => {});
    for (const item of documentsOf(`dynamodb-${form}`)) {
      const Item = { ...item, record: { B: Buffer.from(item.record.B, 'base64') } };
      await client.send(new PutItemCommand({ TableName: table, Item }));
    }
    return new DynamoAdapter(client, { table });
  },
};
for (const kind of DOCUMENTS) LOADERS[kind] = DOCUMENT_LOADERS[kind];

describe.each(Object.keys(LOADERS))('the frozen records of %s', (kind) => {
  test.each([['plain'], ['sealed', SECRET]])('open when %s', async (form, secret = undefined) => {
    const { store } = await open('memory', {
      adapter: await LOADERS[kind](form),
      secret,
      onAbandoned: 'reject',
    });
    expect(await statesOf(store, { key: 'answered' })).toEqual(['completed', { mail: 'started' }]);
    expect(await statesOf(store)).toEqual([
      'interrupted',
      { order: 'done', lost: 'unavailable', mail: 'started' },
    ]);
    const { value } = await store.execute(ref, ({ step }) => step('order', never));
    expect(value).toEqual({ id: 7, note: 'é\n"\ud800' });
  });
});

describe('the key of a step', () => {
  const VECTORS = require(path.join(FIXTURES, 'step-keys.json'));

  test.each(VECTORS)('never changes for $name', async ({ ref: it, name, key }) => {
    for (const [kind, secret] of [['memory'], ['sqlite', SECRET], ['better-sqlite3', SECRET]]) {
      const { store } = await open(kind, { secret });
      expect((await store.execute(it, ({ step }) => step(name, (given) => given.key))).value).toBe(
        key,
      );
    }
  });

  test('is what docs/formats.md says', () => {
    const [{ ref: it, name, key }] = VECTORS;
    const hash = createHash('sha3-512').update(`idempotency-key:${it.key}`).digest('hex');
    const fields = [Buffer.of(0x80, 1), hash, Buffer.of(0, name.length), name];
    const bytes = fields
      .reduce((all, part) => all.update(part), createHash('sha3-256').update('oncekey2 step '))
      .digest();
    [bytes[6], bytes[8]] = [(bytes[6] & 0x0f) | 0x40, (bytes[8] & 0x3f) | 0x80];
    expect(key.replaceAll('-', '')).toBe(bytes.toString('hex', 0, 16));
  });
});

describe('the last release', () => {
  let library;
  beforeAll(() => void (library = lastRelease()), 20 * 60_000);

  const KINDS = ['sqlite', 'better-sqlite3', 'ioredis', 'postgres', 'mysql'];
  test.each(
    KINDS.flatMap((kind) => [
      [kind, 'plain'],
      [kind, 'sealed'],
    ]),
  )(
    'on %s, %s, refuses a key with steps and changes nothing, and reads its answer',
    async (kind, form) => {
      const secret = form === 'sealed' ? SECRET : undefined;
      const { store, place } = await open(kind, { secret, inFlightTtlMs: 60_000 });
      const { store: dying } = await open(place, { secret, inFlightTtlMs: 200 });
      const old = await start('answer-calls', { place: { ...place, library }, secret });
      const [live, lapsed, finish] = [{ key: 'live' }, { key: 'lapsed' }, gate()];
      const [started, hung] = [gate(), gate()];
      const running = store.execute(live, ({ step }) => step('a', () => (started.open(), finish)));
      const hang = () => (hung.open(), safeGate());
      dying.execute(lapsed, ({ step }) => step('a', hang)).catch(() => {});
      await interrupt(store, ({ step }) => step('a', () => 1));
      await Promise.all([started, hung]);
      await untilState(store, lapsed, 'abandoned');

      const snapshot = async () =>
        (await listed(store))
          .map(({ id, state, steps }) => JSON.stringify([id, state, steps]))
          .sort();
      const before = await snapshot();
      for (const it of [live, lapsed, ref]) {
        for (const method of ['execute', 'reserve']) {
          expect(await old.ask([method, it])).toEqual({ code: 'IDEMPOTENCY_RECORD_UNREADABLE' });
        }
        expect(await old.ask(['resolve', it, 'guess'])).not.toEqual({ result: true });
      }
      expect(await old.ask(['forget', live])).toEqual({ result: false });
      await old.ask(['reseal']);
      expect(await snapshot()).toEqual(before);

      finish.open('done');
      await running;
      await store.execute(ref, ({ step }) => step('b', never).catch(() => 'partly'));
      expect(await old.ask(['execute', live])).toMatchObject({
        result: { value: 'done', cached: true },
      });
      expect(await old.ask(['execute', ref])).toMatchObject({
        result: { value: 'partly', cached: true },
      });
      await refused(store.execute({ ...ref, fingerprint: 'another' }, never), 'KEY_MISMATCH');
    },
  );
});
