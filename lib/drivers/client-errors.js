'use strict';

const { misuse, reasonOf } = require('../base/errors');
const { ignore } = require('../base/events');

const OUT_OF_REACH = [
  /^(TIMEOUT|E(CONN|HOST|NET|ADDR|AI_)\w+|ETIMEDOUT|EPIPE|ENOTFOUND|ENOENT|E[MN]FILE)$/,
  /^(08\w{3}|57P0\d|CLUSTERDOWN|LOADING|SQLITE_CANTOPEN|PROTOCOL_CONNECTION_LOST)$/,
];
/** The store is locked, overloaded or read-only, whatever it was sent. */
const BUSY = [
  /^(ROW_LOCKED|TRANSACTION_OPEN|CONNECTION_LIMIT|CLOSED|SQLITE_BUSY|(40|53)\w{3}|25006|55P03|57014)$/,
  /^(READONLY|OOM|BUSY|TRYAGAIN|MASTERDOWN|NOREPLICAS|MISCONF)$/,
  /^ER_(LOCK_\w+|CON_COUNT_ERROR|OPTION_PREVENTS_STATEMENT|READ_ONLY_MODE|SERVER_SHUTDOWN)$/,
  /^(Not\w*Primary\w*|PrimarySteppedDown|Interrupted\w*|ShutdownInProgress|WriteConcern\w+)$/,
  /^(LockTimeout|NoSuchTransaction|ExceededTimeLimit|MaxTimeMSExpired|MONGODB_ERROR)$/,
  /^(ProvisionedThroughputExceeded|Throttling|TransactionConflict|ReplicatedWriteConflict)Exception$/,
  /^(RequestLimitExceeded|InternalServerError|ServiceUnavailable)$/,
];
/** ioredis, node-redis and pg give these with no code. */
const CUT_OFF = [
  /max retries|connection (is closed|terminated|error)|client is (closed|offline)/i,
  /socket closed|isn't writeable|isn't ready|refresh slots|timed out|timeout/i,
];

/**
 * Whether the store gave no answer, as opposed to a refusal.
 * @param {any} error
 */
function isOutOfReach(error) {
  const reason = reasonOf(error);
  if (reason !== 'UNKNOWN') return OUT_OF_REACH.some((it) => it.test(reason));
  return CUT_OFF.some((it) => it.test(error?.message));
}

/** @param {unknown} error Of a write. Gives whether what was written may be to blame. */
const isRefusal = (error) => !isOutOfReach(error) && !BUSY.some((it) => it.test(reasonOf(error)));

/** @type {Record<string, (client: any) => unknown>} Each has enough methods to pass for a client. */
const LOOK_ALIKES = {
  'a TypeORM DataSource or manager': (it) => (it.manager ?? it).getRepository,
  'a MongoClient, whose db() would do': (it) => it.db && it.withSession && !it.collection,
  'Mongoose itself, whose connection would do': (it) => it.Schema && it.connection,
  'a Kysely instance': (it) => it.selectFrom,
  'a Knex instance': (it) => it.raw && it.client,
  'a pipeline of ioredis': (it) => it.exec && typeof it.length === 'number',
  'a pg-promise db, whose $pool would do': (it) => it.oneOrNone,
  'a Sequelize instance': (it) => it.getQueryInterface,
  'a pool of the mysql package': (it) => it.acquireConnection && it.getConnection,
  '@upstash/redis, whose server also speaks to ioredis': (it) => it.createScript,
  "node-redis's legacy() client, or its cluster before 4.6": (it) =>
    it.EVALSHA && typeof it.isOpen !== 'boolean',
};

/**
 * @param {string} adapter
 * @param {any} client
 * @param {string} expected
 * @param {(client: any) => unknown} isUsable
 */
function checkClient(adapter, client, expected, isUsable) {
  const [known] = Object.entries(LOOK_ALIKES).find(([, matches]) => matches(client ?? {})) ?? [];
  if (client && !known && isUsable(client)) return;
  const given = known ?? (client ? `this ${client.constructor?.name || 'object'}` : client);
  throw misuse(`${adapter}: the client must be ${expected}. It cannot use ${given}`);
}

/**
 * pg and node-redis emit `error` when a connection breaks, which ends a process that has no
 * listener. The calls that were under way fail by themselves.
 * @param {any} client
 */
function surviveErrorEvents(client) {
  if (client.listeners?.('error').includes(ignore) === false) client.on('error', ignore);
}

module.exports = { checkClient, isOutOfReach, isRefusal, surviveErrorEvents };
