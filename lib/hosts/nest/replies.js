'use strict';

// The replies of a mutation or a message handler, as JSON from which they can be made again. GraphQL
// serialises a result itself, and its `DateTime` refuses a string. What JSON lacks is `{ $oncekey, value }`.

const { isDate, isUint8Array } = require('node:util').types;
const { losesContent } = require('../../base/lost-content');

/** @import { GraphQLResolveInfo } from 'graphql' */
/** @typedef {{ context: unknown, info: GraphQLResolveInfo }} Field The mutation that is resolved. */

const TAG = '$oncekey';
const tagged = (/** @type {string} */ kind, /** @type {unknown} */ value) => ({
  [TAG]: kind,
  value,
});

/** @type {Record<string, (value: any) => unknown>} */
const UNTAG = {
  undefined: () => undefined,
  number: Number,
  bigint: BigInt,
  date: (ms) => new Date(ms ?? NaN),
  bytes: (text) => Buffer.from(text, 'base64'),
  entries: (entries) => unpackMembers(Object.fromEntries(entries)),
};

/** @type {(object: object) => object} */
const unpackMembers = (object) =>
  Object.fromEntries(Object.entries(object).map(([name, it]) => [name, unpack(it)]));

/** @type {(json: any) => any} */
function unpack(json) {
  if (typeof json !== 'object' || json === null) return json;
  if (Array.isArray(json)) return json.map(unpack);
  const isTagged = TAG in json && Object.hasOwn(UNTAG, json[TAG]);
  return isTagged ? UNTAG[json[TAG]](json.value) : unpackMembers(json);
}

/** @type {(entries: Array<[string, unknown]>) => object} */
const objectOf = (entries) =>
  entries.some(([name]) => name === TAG) ? tagged('entries', entries) : Object.fromEntries(entries);

const asJson = (/** @type {any} */ it) => (typeof it?.toJSON === 'function' ? it.toJSON() : it);
const lose = () => {
  throw new TypeError('A reply cannot be made again');
};

/** @type {(object: object) => Array<[string, unknown]>} */
const membersOf = (object) =>
  Object.entries(object).filter(([, it]) => it !== undefined && typeof it !== 'function');

/** @type {(given: any) => unknown} It throws if content would be lost, or at a cycle. */
function pack(given) {
  if (isDate(given)) return tagged('date', given.getTime());
  if (isUint8Array(given)) return tagged('bytes', Buffer.from(given).toString('base64'));
  const value = asJson(given);
  if (value === undefined) return tagged('undefined', null);
  const isOddNumber = typeof value === 'number' && !Number.isFinite(value);
  if (isOddNumber || typeof value === 'bigint') return tagged(typeof value, String(value));
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return Array.from(value, pack);
  if (losesContent(value)) lose();
  return objectOf(membersOf(value).map(([name, it]) => [name, pack(it)]));
}

/**
 * The schema says which getters count, and shows whether a copy would be sent as the value was.
 * @type {(value: any, type: any, field: Field) => unknown}
 */
function packAs(value, type, field) {
  const graphql = require('graphql');
  if (value === undefined || value === null) return null;
  if (typeof value === 'function' || typeof value.then === 'function' || value instanceof Error)
    lose();
  const shape = /** @type {any} */ (graphql.getNullableType(type));
  if (graphql.isListType(shape)) return Array.from(value, (it) => packAs(it, shape.ofType, field));
  if (graphql.isLeafType(shape)) {
    const [packed, sent] = [
      pack(value),
      (/** @type {any} */ it) => JSON.stringify(pack(shape.serialize(it))),
    ];
    return sent(unpack(packed)) === sent(value) ? packed : lose();
  }
  const { context, info } = field;
  const typeNameOf = (/** @type {unknown} */ it) =>
    (shape.resolveType ?? graphql.defaultTypeResolver)(it, context, info, shape);
  const isAbstract = graphql.isAbstractType(shape);
  const concrete = /** @type {any} */ (isAbstract ? info.schema.getType(typeNameOf(value)) : shape);
  const fields = concrete.getFields();
  // A field's own resolver may read members that the schema does not name.
  const others = membersOf(asJson(value)).filter(([name]) => !Object.hasOwn(fields, name));
  const named = Object.keys(fields).map((name) => [name, value[name]]);
  const packed = objectOf([
    ...others.map(([name, it]) => /** @type {[string, unknown]} */ ([name, pack(it)])),
    ...membersOf(
      Object.fromEntries(
        named.map(([name, it]) => [
          name,
          it === undefined ? it : packAs(it, fields[name].type, field),
        ]),
      ),
    ),
    ...(isAbstract ? [/** @type {[string, unknown]} */ (['__typename', concrete.name])] : []),
  ]);
  return !isAbstract || typeNameOf(unpack(packed)) === concrete.name ? packed : lose();
}

/**
 * Undefined if they cannot be made again. A lone reply stands by itself, as `resolve` stores a value.
 * @param {unknown[]} replies
 * @param {Field} [field]
 */
function jsonOfReplies(replies, field) {
  try {
    if (field) return JSON.stringify(packAs(replies.at(-1), field.info.returnType, field));
    return JSON.stringify(
      replies.length === 1 ? pack(replies[0]) : tagged('replies', pack(replies)),
    );
  } catch {
    return undefined;
  }
}

/** @type {(json: string) => unknown[]} */
function repliesIn(json) {
  const stored = JSON.parse(json);
  return stored?.[TAG] === 'replies' ? unpack(stored.value) : [unpack(stored)];
}

module.exports = { jsonOfReplies, repliesIn };
