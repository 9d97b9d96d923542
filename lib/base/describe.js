'use strict';

// Writes a JavaScript value as JSON for the core to compare, and says where JSON would lose
// part of it.

const { isAnyArrayBuffer, isBoxedPrimitive, isNativeError } = require('node:util').types;
const { IdempotencyError, misuse } = require('./errors');
const { warn } = require('./events');

/** @typedef {(opaque: object) => unknown} OnOpaque Gives what stands for an unreadable object. */

const tagOf = (/** @type {unknown} */ value) => Object.prototype.toString.call(value).slice(8, -1);

/** True of every realm's `Object.prototype`, and of the bare prototypes that form parsers use. */
const isRoot = (/** @type {object | null} */ it) => !it || !Object.getPrototypeOf(it);

/** @param {any} value */
function bytesOf(value) {
  if (isAnyArrayBuffer(value)) return Buffer.from(value);
  if (!ArrayBuffer.isView(value)) return undefined;
  return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
}

/**
 * The prototypes of a class instance, without `Object.prototype`.
 * @param {object} value
 * @returns {object[]}
 */
function classesOf(value) {
  const prototype = Object.getPrototypeOf(value);
  return isRoot(prototype) ? [] : [prototype, ...classesOf(prototype)];
}

/** A `#field`, the helper that a compiler turns one into, or a WeakMap that stands for one. */
const PRIVATE_READ = /\.#[\p{L}_$]|_private_?(field_?)?get|classPrivateFieldGet|\.get\(this\)/iu;

/** Only a class's source shows that it has private fields. */
const hasPrivateFields = (/** @type {object} */ value) =>
  classesOf(value).some(({ constructor }) => PRIVATE_READ.test(String(constructor)));

/**
 * The enumerable members that JSON skips for being under a symbol. Symbols can share a description,
 * so each name has its position too.
 * @param {any} value
 */
const symbolMembersOf = (value) =>
  Object.getOwnPropertySymbols(value)
    .filter((symbol) => Object.prototype.propertyIsEnumerable.call(value, symbol))
    .map((symbol, at) => [`${String(symbol)} ${at}`, value[symbol]]);

/**
 * @template T
 * @param {() => T} write
 * @returns {T}
 */
function withinStack(write) {
  try {
    return write();
  } catch (error) {
    if (Object(error).name !== 'RangeError') throw error;
    throw new IdempotencyError('The request is nested too deeply', 'IDEMPOTENCY_REQUEST_TOO_LARGE');
  }
}

/**
 * The JSON of `value`, or undefined if it has none.
 * @param {unknown} value
 * @param {(name: string, value: unknown) => unknown} [replacer]
 * @returns {string | undefined}
 */
function jsonOf(value, replacer) {
  try {
    return withinStack(() => JSON.stringify(value, replacer));
  } catch (error) {
    if (error instanceof IdempotencyError) throw error;
    return undefined;
  }
}

/**
 * Whether `value` is one of `objects`, or has nothing else as members.
 * @param {any} value
 * @param {Set<unknown>} objects
 */
const holdsOnly = (value, objects) =>
  objects.has(value) || Object.values(value).every((member) => objects.has(member));

/** @type {Set<string>} The warnings that have been raised. */
const warned = new Set();

/**
 * An object that hides its content may be part of the request, or a helper that rides along. There
 * is no telling which, so the call goes on and the rest is compared.
 * @param {string} holder
 * @param {Set<object>} objects
 * @param {string} advice
 */
function warnNotCompared(holder, objects, advice) {
  for (const { constructor } of objects) {
    const message =
      `${holder} holds a ${constructor?.name}, whose content is not compared, so a call that ` +
      `differs only there gets the first one's answer. ${advice}.`;
    if (!warned.has(message)) warn('IDEMPOTENCY_NOT_COMPARED', message);
    warned.add(message);
  }
}

/**
 * The JSON of a value that the app gave as a fingerprint. It refuses what `JSON.stringify` would
 * give the text of something else: NaN, a Map, a Blob.
 * @param {unknown} root
 */
function strictJsonOf(root) {
  /** @type {Set<object>} Those whose fields are all private, which JSON writes as `{}`. */
  const emptied = new Set();
  const json = jsonOf(root, (_name, value) => {
    if (typeof value === 'number' && !Number.isFinite(value)) throw new TypeError();
    if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
    if (tagOf(value) !== 'Object') throw new TypeError();
    if (hasPrivateFields(value) && Object.keys(value).length === 0) emptied.add(value);
    return value;
  });
  if (json === undefined || (emptied.size > 0 && holdsOnly(root, emptied))) {
    throw misuse('A fingerprint must be bytes, a string or a JSON value');
  }
  warnNotCompared('A fingerprint', emptied, 'Give it a toJSON method, or leave it out');
  return json;
}

/**
 * Whether `JSON.parse` could have made `value`, which must hold no cycle.
 * @param {any} value
 * @returns {boolean}
 */
function isPlain(value) {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return true;
  if (typeof value !== 'object') return Number.isFinite(value);
  if (Array.isArray(value)) {
    for (const item of value) if (!isPlain(item)) return false;
    return true;
  }
  if (!isRoot(Object.getPrototypeOf(value)) || typeof value.toJSON === 'function') return false;
  for (const name in value) if (!isPlain(value[name])) return false;
  return Object.getOwnPropertySymbols(value).length === 0 || symbolMembersOf(value).length === 0;
}

/**
 * What an instance shows beside its enumerable members: its other properties, and its getters.
 * @param {any} value
 */
function hiddenMembersOf(value) {
  const getters = classesOf(value)
    .flatMap((prototype) => Object.entries(Object.getOwnPropertyDescriptors(prototype)))
    .flatMap(([name, { get }]) => (get ? [name] : []));
  return [...Reflect.ownKeys(value), ...getters].flatMap((name) => {
    try {
      return [[String(name), value[name]]];
    } catch {
      return [];
    }
  });
}

/**
 * Everything that an instance shows of itself: a list of items, and its named members.
 * @param {any} value
 * @returns {{ items: unknown[], members: unknown[][] } | undefined} Undefined if it hides its state.
 */
function contentsOf(value) {
  const bytes = bytesOf(value);
  if (bytes) return { items: [bytes.toString('base64')], members: [] };
  const tag = tagOf(value);
  if (tag === 'URLSearchParams' || tag === 'FormData') {
    const names = [...new Set(value.keys())];
    return { items: [], members: names.map((name) => [name, value.getAll(name)]) };
  }
  // Reading an iterator or a stream would use it up.
  const isConsumable = typeof value.next === 'function' || Symbol.asyncIterator in value;
  if (isConsumable || /^(Weak\w+|Promise|Blob|File)$/.test(tag)) return undefined;

  /** @type {any[][]} */
  const members = [];
  for (const name in value) members.push([name, value[name]]);
  if (isBoxedPrimitive(value)) return { items: [value.valueOf()], members };
  if (tag === 'RegExp' || isNativeError(value)) return { items: [String(value)], members };
  const items = typeof value[Symbol.iterator] === 'function' ? [...value] : undefined;
  if (typeof value.toJSON === 'function') {
    // `toJSON` may mask a member. Libraries keep their caches under names like `_locale`.
    const own = members.filter(([name, it]) => !/^[_$]/.test(name) || Object(it) !== it);
    return { items: [value.toJSON(), ...(items ?? [])], members: own };
  }
  if (items) return { items, members };
  const isPrivate = hasPrivateFields(value);
  if (!isPrivate && members.length > 0) {
    return { items: [], members: [...members, ...symbolMembersOf(value)] };
  }
  members.push(...hiddenMembersOf(value));
  const text = typeof value.toString === 'function' ? String(value.toString()) : '[object ';
  const shown = text.startsWith('[object ') ? [] : [text];
  return isPrivate && members.length + shown.length === 0 ? undefined : { items: shown, members };
}

/**
 * JSON that differs for any two values that a handler could tell apart. Whatever is not a JSON
 * scalar or a plain object becomes a list that starts with its kind.
 * @param {unknown} root
 * @param {OnOpaque} onOpaque
 */
function describe(root, onOpaque) {
  /** @type {Map<object, number>} The objects that are being described, by depth. */
  const parents = new Map();
  const named = (/** @type {any[][]} */ members) =>
    Object.fromEntries(members.map(([name, member]) => [name, visit(member)]));

  /**
   * @param {any} value
   * @returns {unknown}
   */
  function visit(value) {
    if (typeof value === 'function') return ['function'];
    if (typeof value !== 'object' || value === null) {
      return isPlain(value) ? value : [typeof value, String(value)];
    }
    if (parents.has(value)) return ['cycle', parents.get(value)];
    parents.set(value, parents.size);
    const description = visitObject(value);
    parents.delete(value);
    return description;
  }

  /** @param {any} value */
  function visitObject(value) {
    if (Array.isArray(value)) return ['array', ...Array.from(value, visit)];
    const isRecord = isRoot(Object.getPrototypeOf(value)) && typeof value.toJSON !== 'function';
    if (isRecord) return named([...Object.entries(value), ...symbolMembersOf(value)]);
    const contents = contentsOf(value);
    if (!contents) return ['opaque', visit(onOpaque(value))];
    const kind = `new ${value.constructor?.name}`;
    return [kind, named(contents.members), ...contents.items.map(visit)];
  }

  return withinStack(() => JSON.stringify(visit(root)));
}

/**
 * A parsed body as the core takes it: its JSON, and its description if the JSON loses anything.
 * @param {unknown} value
 * @param {OnOpaque} onOpaque
 * @returns {{ content: string, exact: string | undefined }}
 */
function parsedJsonOf(value, onOpaque) {
  const json = jsonOf(value);
  if (json !== undefined && withinStack(() => isPlain(value)))
    return { content: json, exact: undefined };
  const exact = describe(value, onOpaque);
  return { content: json ?? exact, exact };
}

module.exports = {
  bytesOf,
  describe,
  holdsOnly,
  jsonOf,
  parsedJsonOf,
  strictJsonOf,
  tagOf,
  warnNotCompared,
};
