'use strict';
// A client is supported, or refused at construction. None of these connects.

const {
  DynamoAdapter,
  MongoAdapter,
  MysqlAdapter,
  PostgresAdapter,
  RedisAdapter,
} = require('../..');
const { defer } = require('../support');
const { mongoClient } = require('../support/mongo');
const { mysqlConnection } = require('../support/mysql');
const { HOST, ports } = require('../support/servers');

const onPostgres = () => ({ host: HOST, port: ports().postgres });
const onRedis = () => ({ socket: { host: HOST, port: ports().redis } });
const onMysql = () => mysqlConnection(ports().mysql);

const WORKING = new Map([
  [PostgresAdapter, 'a pg Pool'],
  [MysqlAdapter, 'mysql2'],
  [MongoAdapter, 'Mongoose'],
  [DynamoAdapter, 'DynamoDBClient'],
  [RedisAdapter, 'ioredis, node-redis'],
]);

test.each([
  [
    '@upstash/redis',
    RedisAdapter,
    () =>
      new (require('@upstash/redis').Redis)({ url: `http://${HOST}:${ports().redis}`, token: 'a' }),
  ],
  ['legacy()', RedisAdapter, () => require('redis').createClient(onRedis()).legacy()],
  [
    'cluster before 4.6',
    RedisAdapter,
    () => require('redis45').createCluster({ rootNodes: [onRedis()] }),
  ],
  ['the mysql package', MysqlAdapter, () => require('mysql').createPool(onMysql())],
  ['the mysql package', PostgresAdapter, () => require('mysql').createPool(onMysql())],
  ['PromisePool', PostgresAdapter, () => require('mysql2/promise').createPool(onMysql())],
  ['PoolCluster', MysqlAdapter, () => require('mysql2').createPoolCluster()],
  ['Pool', MysqlAdapter, () => new (require('pg').Pool)(onPostgres())],
  ['Pool', RedisAdapter, () => new (require('pg').Pool)(onPostgres())],
  ['pg-promise', PostgresAdapter, () => require('pg-promise')()(onPostgres())],
  ...[PostgresAdapter, MysqlAdapter].flatMap((Adapter) => [
    [
      'TypeORM',
      Adapter,
      () => new (require('typeorm').DataSource)({ type: 'postgres', ...onPostgres() }),
    ],
    [
      'Sequelize',
      Adapter,
      () => new (require('sequelize').Sequelize)({ dialect: 'postgres', ...onPostgres() }),
    ],
  ]),
  ['Knex', PostgresAdapter, () => require('knex')({ client: 'pg' })],
  ['PoolNamespace', PostgresAdapter, () => require('mysql2').createPoolCluster().of('a')],
  [
    'pipeline',
    RedisAdapter,
    () => new (require('ioredis'))({ ...onRedis().socket, lazyConnect: true }).pipeline(),
  ],
  ['MongoClient', MongoAdapter, () => mongoClient(ports().dynamodb)],
  ['Mongoose', MongoAdapter, () => require('mongoose')],
  ['Pool', DynamoAdapter, () => new (require('pg').Pool)(onPostgres())],
  ['undefined', RedisAdapter, () => undefined],
])('%s is refused by name, by %p', (name, Adapter, make) => {
  const refusal = (text) =>
    expect.objectContaining({
      code: 'IDEMPOTENCY_INVALID_ARGUMENT',
      message: expect.stringContaining(text),
    });
  const construct = () => new Adapter(client);
  const client = make();
  expect(construct).toThrow(refusal(name));
  expect(construct).toThrow(refusal(WORKING.get(Adapter)));
});

test("a Neon pool still sends the app's queries by fetch", async () => {
  const { Pool, neonConfig } = require('@neondatabase/serverless');
  const fetched = jest.fn(async () => Response.json({ fields: [], rows: [] }));
  Object.assign(neonConfig, { poolQueryViaFetch: true, fetchFunction: fetched });
  const pool = new Pool({ ...onPostgres(), user: 'a', password: 'b', database: 'c' });
  defer(() => pool.end());
  new PostgresAdapter(pool);
  await pool.query('SELECT 1');
  expect(fetched).toHaveBeenCalledTimes(1);
});
