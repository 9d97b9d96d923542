'use strict';
// A document is `{ _id, token, record, expiresAt }`, and a reservation also has `retainMs` and
// `recovered`. The key and the record are bytes, which no collation merges and no pipeline takes for
// a field's path. Times are the server's.

/** @import { Complete, Keyed, Owner, Release, Renew, Replace, Reserve, Resolve, SaveSteps, Saving } from '../contract' */
/** @import { Scan } from '../listing' */
/** @typedef {{ q: object, u?: object }} Change With no `u`, it deletes. */

const bytes = (/** @type {string} */ text) => Buffer.from(text);
const later = (/** @type {unknown[]} */ ...ms) => ({ $add: ['$$NOW', ...ms] });
const IS_LIVE = { $gt: ['$expiresAt', '$$NOW'] };
const IS_EXPIRED = { $lte: ['$expiresAt', '$$NOW'] };
/** Or it never had a lease. */
const IS_SETTLED = {
  $and: [
    IS_LIVE,
    { $or: [{ $not: [{ $isNumber: '$retainMs' }] }, { $lte: ['$expiresAt', later('$retainMs')] }] },
  ],
};
const IS_LEASED = { $and: [IS_LIVE, { $not: [IS_SETTLED] }] };
const IS_RESERVED = { retainMs: { $exists: true } };

const ownedBy = (/** @type {Owner} */ { key, token }) => ({
  _id: bytes(key),
  token,
  ...IS_RESERVED,
});
const becomes = (/** @type {object} */ fields) => [{ $replaceWith: { _id: '$_id', ...fields } }];

/** @type {(call: Omit<Reserve, 'key'>, recovered: unknown) => object} */
const reservation = ({ token, record, leaseMs, retainMs }, recovered) => ({
  token: { $literal: token },
  record: bytes(record),
  retainMs: { $literal: retainMs },
  recovered,
  expiresAt: later(leaseMs + retainMs),
});

/** @type {(condition: unknown, fields: object) => object[]} A filter of more than `_id` is planned each time. */
const becomesIf = (condition, fields) => [
  { $replaceWith: { $cond: [condition, { _id: '$_id', ...fields }, '$$ROOT'] } },
];

const answer = (/** @type {Complete | Resolve} */ { receipt, record, ttlMs }) => ({
  token: { $literal: receipt },
  record: bytes(record),
  expiresAt: later(ttlMs),
});

const abandonedToken = (/** @type {Release} */ call) => call.restoring ?? `~${call.token}`;

/** Each gives the same outcome if it is sent twice. */
const CHANGES = {
  /** @param {Reserve} call With a filter, a race to upsert would be an error. */
  insert: (call) => ({
    q: { _id: bytes(call.key) },
    u: becomesIf({ $not: ['$token'] }, reservation(call, false)),
    upsert: true,
  }),
  /** @param {Reserve} call */
  takeOver(call) {
    const isReplaced = {
      $and: [{ $eq: ['$token', { $literal: call.replacing ?? '' }] }, IS_SETTLED],
    };
    const q = { _id: bytes(call.key), $expr: { $or: [IS_EXPIRED, isReplaced] } };
    return { q, u: becomes(reservation(call, IS_LIVE)) };
  },
  /** @param {Complete} call */
  complete(call) {
    const isOwned = {
      $and: [{ $eq: ['$token', { $literal: call.token }] }, { $isNumber: '$retainMs' }],
    };
    return { q: { _id: bytes(call.key) }, u: becomesIf(isOwned, answer(call)) };
  },
  /** @param {SaveSteps} call */
  saveSteps: (call) => ({
    q: call.ifAbandoned
      ? { ...ownedBy(call), $expr: IS_SETTLED }
      : { ...ownedBy(call), token: { $in: [call.token, call.nextToken] } },
    u: becomes(reservation({ ...call, token: call.nextToken }, true)),
  }),
  /** @param {Renew} call */
  renew: (call) => ({
    q: ownedBy(call),
    u: [{ $set: { expiresAt: later(call.leaseMs, '$retainMs') } }],
  }),
  free: (/** @type {Owner} */ call) => ({ q: { ...ownedBy(call), recovered: false } }),
  /** @param {Release} call */
  abandon: (call) => ({
    q: ownedBy(call),
    u: [
      {
        $set: {
          token: { $literal: abandonedToken(call) },
          expiresAt: later('$retainMs'),
        },
      },
    ],
  }),
  /** @param {Owner} call */
  forget: ({ key, token }) => ({ q: { _id: bytes(key), token, $expr: IS_SETTLED } }),
  /** @param {Resolve} call */
  resolve: (call) => ({
    q: { _id: bytes(call.key), record: bytes(call.from), $expr: IS_SETTLED },
    u: becomes(answer(call)),
  }),
  /** @param {Replace} call */
  replace: ({ key, from, to }) => ({
    q: { _id: bytes(key), record: bytes(from) },
    u: { $set: { record: bytes(to) } },
  }),
  sweep: (/** @type {Keyed} */ { key }) => ({ q: { _id: bytes(key), $expr: IS_EXPIRED } }),
  /** @param {Keyed} call It conflicts with any transaction that has written the document. */
  touch: ({ key }) => ({ q: { _id: bytes(key) }, u: { $inc: { touched: 1 } } }),
};

const savingOf = (/** @type {Saving} */ call) =>
  'nextToken' in call ? CHANGES.saveSteps(call) : CHANGES.complete(call);

/** @param {string} collection */
function commandsOn(collection) {
  /** @type {(filter: object, projection: object, limit: number, more?: object) => object} */
  const find = (filter, projection, limit, more) => ({
    find: collection,
    filter,
    projection,
    limit,
    batchSize: limit,
    singleBatch: true,
    ...more,
  });
  const among = (/** @type {string[]} */ keys) => ({ _id: { $in: keys.map(bytes) } });
  const OWNER = { token: 1, retainMs: 1, recovered: 1 };
  const OF_MAJORITY = { readConcern: { level: 'majority' } };
  const IN_ORDER = { sort: { _id: 1 }, hint: { _id: 1 } };
  return {
    createIndex: {
      createIndexes: collection,
      indexes: [{ key: { expiresAt: 1 }, name: 'expiresAt_1', expireAfterSeconds: 0 }],
    },
    /** @param {Change[]} changes All of one kind. */
    change: (changes) =>
      changes[0].u
        ? { update: collection, updates: changes, ordered: false }
        : {
            delete: collection,
            deletes: changes.map(({ q }) => ({ q, limit: 1 })),
            ordered: false,
          },
    owners: (/** @type {string[]} */ keys) => find(among(keys), OWNER, keys.length),
    leases: (/** @type {string[]} */ keys) =>
      find(among(keys), { ...OWNER, isLeased: IS_LEASED }, keys.length, OF_MAJORITY),
    /** @type {(keys: string[], largest: number) => object} No failover can take back what it gives. */
    records(keys, largest) {
      const size = { $binarySize: '$record' };
      const record = { $cond: [{ $and: [IS_LIVE, { $lte: [size, largest] }] }, '$record', null] };
      const remainingMs = { $subtract: ['$expiresAt', '$$NOW'] };
      return find(among(keys), { ...OWNER, record, size, remainingMs }, keys.length, OF_MAJORITY);
    },
    /** @param {Scan} scan It gives nothing if fewer documents are left. */
    lastOfWindow: ({ after, window = 1 }) =>
      find({ _id: { $gt: bytes(after) } }, { _id: 1 }, 1, { ...IN_ORDER, skip: window - 1 }),
    /** @type {(scan: Scan, last?: string) => object} */
    scan({ after, limit, window }, last) {
      const range = { $gt: bytes(after), ...(last && { $lte: bytes(last) }) };
      const wanted = [IS_RESERVED, ...(last ? [{ _id: bytes(last) }] : [])];
      return find({ _id: range, ...(window && { $or: wanted }) }, { _id: 1 }, limit, IN_ORDER);
    },
    expired: (/** @type {number} */ limit) => find({ $expr: IS_EXPIRED }, { _id: 1 }, limit),
    /** @param {string[]} keys Its last write fails, since no `_id` can change. */
    trial: (keys) => ({
      update: collection,
      updates: [
        ...keys.map((key) => CHANGES.touch({ key })),
        { q: { _id: 'doomed' }, u: { $set: { _id: 0 } }, upsert: true },
      ],
    }),
    /** It matches nothing, so it meets no lock, but waits until a majority has every earlier write. */
    catchUp: { update: collection, updates: [{ q: { _id: 'none' }, u: { $inc: { touched: 1 } } }] },
    /** Two documents with one `_id` are an error, and any error ends a transaction. */
    doom: { insert: collection, documents: [{ _id: 'doomed' }, { _id: 'doomed' }] },
  };
}

/** @type {(reply: any) => any[]} */
const rowsIn = ({ cursor }) =>
  cursor.firstBatch.map((/** @type {any} */ found) => ({
    ...found,
    key: String(found._id),
    state: found.retainMs === undefined ? 'completed' : 'in_flight',
  }));

/** @typedef {ReturnType<typeof commandsOn>} Commands */

module.exports = { CHANGES, abandonedToken, commandsOn, rowsIn, savingOf };
