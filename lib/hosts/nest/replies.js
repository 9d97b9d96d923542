'use strict';

// The replies of a mutation or a message handler, as JSON from which they can be made again. GraphQL
// serialises a result itself, and its `DateTime` refuses a string. What JSON lacks is `{ $oncekey, value }`.

const { isDate, isUint8Array } = require('node:util').types;
const { IdempotencyError } = require('../../base/errors');
const { ignore } = require('../../base/events');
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
  partial: ([members, ...getters]) => getters.reduce(withLostGetter, unpack(members)),
};

/** @type {(copy: object, name: string) => object} A field's resolver must not take it for missing. */
const withLostGetter = (copy, name) =>
  Object.defineProperty(copy, name, {
    get() {
      const message = `The result was stored without its getter "${name}"`;
      throw new IdempotencyError(message, 'IDEMPOTENCY_RESULT_UNAVAILABLE');
    },
  });

/** @type {(prototype: object | null) => string[]} */
const gettersOf = (prototype) =>
  prototype === null || Object.getPrototypeOf(prototype) === null
    ? []
    : Object.entries(Object.getOwnPropertyDescriptors(prototype))
        .flatMap(([name, { get }]) => (get ? name : []))
        .concat(gettersOf(Object.getPrototypeOf(prototype)));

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

/** @type {<T>(it: T) => T} Nobody else may be there to hear a promise reject. */
function ifKnownNow(it) {
  if (it instanceof Promise) it.catch(ignore);
  return typeof Object(it).then === 'function' ? lose() : it;
}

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
  if (typeof ifKnownNow(value) === 'function' || value instanceof Error) lose();
  const shape = /** @type {any} */ (graphql.getNullableType(type));
  if (graphql.isListType(shape)) {
    // To read an iterator would leave nothing for the first answer.
    const items = Array.isArray(value) || value[Symbol.toStringTag] === 'Set' ? value : lose();
    return Array.from(items, (it) => packAs(it, shape.ofType, field));
  }
  if (graphql.isLeafType(shape)) {
    const [packed, sent] = [
      pack(value),
      (/** @type {any} */ it) => JSON.stringify(pack(shape.serialize(it))),
    ];
    return sent(unpack(packed)) === sent(value) ? packed : lose();
  }
  const { context, info } = field;
  const typeNameOf = (/** @type {unknown} */ it) =>
    ifKnownNow((shape.resolveType ?? graphql.defaultTypeResolver)(it, context, info, shape));
  const isAbstract = graphql.isAbstractType(shape);
  const concrete = /** @type {any} */ (isAbstract ? info.schema.getType(typeNameOf(value)) : shape);
  const fields = concrete.getFields();
  // A field's own resolver may read members that the schema does not name.
  const others = membersOf(asJson(value)).filter(([name]) => !Object.hasOwn(fields, name));
  /** @type {Array<[string, unknown]>} */
  const members = others.map(([name, it]) => [name, pack(it)]);
  for (const name in fields) {
    const member = value[name];
    if (member !== undefined) members.push([name, packAs(member, fields[name].type, field)]);
  }
  if (isAbstract) members.push(['__typename', concrete.name]);
  const isLost = (/** @type {string} */ name) =>
    !Object.hasOwn(fields, name) && members.every(([other]) => other !== name);
  const lost = new Set(gettersOf(Object.getPrototypeOf(value)).filter(isLost));
  const packed =
    lost.size > 0 ? tagged('partial', [objectOf(members), ...lost]) : objectOf(members);
  if (isAbstract && typeNameOf(unpack(packed)) !== concrete.name) lose();
  return !concrete.isTypeOf || ifKnownNow(concrete.isTypeOf(unpack(packed), context, info))
    ? packed
    : lose();
}

/**
 * Undefined if it cannot be made again.
 * @param {unknown} reply
 * @param {Field} [field]
 */
function packReply(reply, field) {
  try {
    return field ? packAs(reply, field.info.returnType, field) : pack(reply);
  } catch {
    return undefined;
  }
}

/**
 * Undefined if one is lost. A lone reply stands by itself, as `resolve` stores a value.
 * @param {unknown[]} packed What `packReply` gave.
 * @param {Field} [field] GraphQL takes the last reply, and fails with none.
 */
function jsonOfReplies(packed, field) {
  if (field || packed.length === 1) return JSON.stringify(packed.at(-1));
  return packed.includes(undefined) ? undefined : JSON.stringify(tagged('replies', packed));
}

/** @type {(json: string) => unknown[]} */
function repliesIn(json) {
  const stored = JSON.parse(json);
  return stored?.[TAG] === 'replies' ? unpack(stored.value) : [unpack(stored)];
}

module.exports = { jsonOfReplies, packReply, repliesIn };
