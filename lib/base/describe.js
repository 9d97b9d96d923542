'use strict';

// Writes a JavaScript value as JSON for the core to compare, and says where JSON would lose
// part of it.

const { isAnyArrayBuffer, isBoxedPrimitive, isNativeError, isPromise } = require('node:util').types;
const { IdempotencyError, misuse } = require('./errors');

/** @typedef {(opaque: object) => unknown} OnOpaque Gives what stands for an unreadable object. */
/** @typedef {{ items: unknown[], members: any[][] }} Contents What an instance shows of itself. */

/**
 * How instances are described.
 * @typedef {object} Rule
 * @property {(value: any, parents: Iterable<object>) => Contents | undefined} contentsOf Undefined
 *   if it shows nothing.
 * @property {(value: any, contents: Contents) => string | undefined} kindOf Undefined to describe it
 *   as a plain object.
 */

const BUILT_IN =
  /^(Map|Set|Date|RegExp|Error|URL|URLSearchParams|FormData|DataView|\w+Array|\w*ArrayBuffer)$/;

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
  } catch (/** @type {any} */ error) {
    if (error?.name !== 'RangeError') throw error;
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

/** @param {object} value */
const getterNamesOf = (value) =>
  classesOf(value)
    .flatMap((prototype) => Object.entries(Object.getOwnPropertyDescriptors(prototype)))
    .flatMap(([name, { get }]) => (get ? [name] : []));

/**
 * The members under `names`, without those whose getter throws.
 * @param {any} value
 * @param {Array<string | symbol>} names
 * @returns {any[][]}
 */
const membersNamed = (value, names) =>
  names.flatMap((name) => {
    try {
      const member = value[name];
      // Nobody else has this promise, so its rejection would end the process.
      if (isPromise(member)) member.catch(() => {});
      return [[String(name), member]];
    } catch {
      return [];
    }
  });

/**
 * The enumerable members, inherited ones included.
 * @param {any} value
 */
function membersOf(value) {
  const members = [];
  for (const name in value) members.push([name, value[name]]);
  return members;
}

/**
 * What its own `toString` gives, if it has one.
 * @param {any} value
 */
function textOf(value) {
  const text = typeof value.toString === 'function' ? String(value.toString()) : '[object ';
  return text.startsWith('[object ') ? [] : [text];
}

/** Reading an iterator or a stream would use it up. */
const isUnreadable = (/** @type {any} */ value) =>
  typeof value.next === 'function' ||
  Symbol.asyncIterator in value ||
  /^(Weak\w+|Promise|Blob|File)$/.test(tagOf(value));

const isScalar = (/** @type {any[]} */ [, member]) => Object(member) !== member;

/**
 * The contents of a built-in, a collection, or an instance that has `toJSON`.
 * @param {any} value
 * @returns {Contents | undefined} Undefined for any other instance.
 */
function declaredContentsOf(value) {
  const bytes = bytesOf(value);
  if (bytes) return { items: [bytes.toString('base64')], members: [] };
  const tag = tagOf(value);
  if (tag === 'URLSearchParams' || tag === 'FormData') {
    const names = [...new Set(value.keys())];
    return { items: [], members: names.map((name) => [name, value.getAll(name)]) };
  }
  const members = membersOf(value);
  if (isBoxedPrimitive(value)) return { items: [value.valueOf()], members };
  if (tag === 'RegExp' || isNativeError(value)) return { items: [String(value)], members };
  const items = typeof value[Symbol.iterator] === 'function' ? [...value] : undefined;
  if (typeof value.toJSON !== 'function') return items && { items, members };
  // `toJSON` may mask a member. Libraries keep their caches under names like `_locale`.
  const own = members.filter((member) => !/^[_$]/.test(member[0]) || isScalar(member));
  return { items: [value.toJSON(), ...(items ?? [])], members: own };
}

/** @type {Rule} Built-ins count by their tag, and no class by its name. */
const BY_MEMBERS = {
  contentsOf(value, parents) {
    if (isUnreadable(value)) return undefined;
    const declared = declaredContentsOf(value);
    if (declared && BUILT_IN.test(tagOf(value))) return declared;
    const getters = membersNamed(value, getterNamesOf(value));
    // The objects that an ORM's getters give include its connection.
    if (declared)
      return { ...declared, members: [...declared.members, ...getters.filter(isScalar)] };

    const items = textOf(value);
    const members = [...membersOf(value), ...symbolMembersOf(value)];
    if (members.length === 0) {
      const hidden = [...membersNamed(value, Reflect.ownKeys(value)), ...getters];
      return hidden.length + items.length === 0 ? undefined : { items, members: hidden };
    }
    // A getter such as `negated` makes instances of its own class without end.
    const isAlike = (/** @type {object} */ it) =>
      it !== value && it.constructor === value.constructor;
    const isNested = getters.length > 0 && [...parents].some(isAlike);
    return { items, members: [...members, ...(isNested ? getters.filter(isScalar) : getters)] };
  },

  kindOf(value, { items }) {
    const tag = tagOf(value);
    if (BUILT_IN.test(tag)) return `new ${tag}`;
    return items.length > 0 ? 'instance' : undefined;
  },
};

/**
 * JSON data that differs for any two values that a handler could tell apart. Whatever JSON cannot
 * hold becomes a list that starts with its kind.
 * @param {unknown} root
 * @param {OnOpaque} onOpaque
 * @param {Rule} rule
 */
function descriptionOf(root, onOpaque, rule) {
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
    const contents = rule.contentsOf(value, parents.keys());
    if (!contents) return ['opaque', visit(onOpaque(value))];
    const [kind, members] = [rule.kindOf(value, contents), named(contents.members)];
    return kind === undefined ? members : [kind, members, ...contents.items.map(visit)];
  }

  return visit(root);
}

/**
 * The same as text.
 * @param {unknown} root
 * @param {OnOpaque} onOpaque
 */
const describe = (root, onOpaque, rule = BY_MEMBERS) =>
  withinStack(() => JSON.stringify(descriptionOf(root, onOpaque, rule)));

/**
 * Whether `value` is an instance whose enumerable members may not be all that it holds.
 * @param {any} value
 */
function showsMoreThanJson(value) {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return false;
  if (isRoot(Object.getPrototypeOf(value))) return false;
  return Object.keys(value).length === 0 || getterNamesOf(value).length + textOf(value).length > 0;
}

/**
 * A value that the app gave as a fingerprint: its JSON, and as `members` the same with what its
 * instances show only through getters. It refuses what cannot be compared, or what `JSON.stringify`
 * would give the text of something else: NaN, a Map, a Blob.
 * @param {unknown} root
 * @returns {{ content: string, members?: string }}
 */
function strictJsonOf(root) {
  let isPartial = false;
  const content = jsonOf(root, (_name, value) => {
    if (typeof value === 'number' && !Number.isFinite(value)) throw new TypeError();
    if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
    if (tagOf(value) !== 'Object') throw new TypeError();
    isPartial ||= showsMoreThanJson(value);
    return value;
  });
  if (content === undefined) throw misuse('A fingerprint must be bytes, a string or a JSON value');
  if (!isPartial) return { content };

  const refuse = (/** @type {object} */ { constructor }) => {
    throw misuse(
      `A fingerprint holds a ${constructor?.name || 'class instance'}, whose content cannot be compared. ` +
        'Give it a getter or a toJSON method, or leave it out',
    );
  };
  const members = withinStack(() =>
    JSON.stringify(root, (_name, it) =>
      showsMoreThanJson(it) ? descriptionOf(it, refuse, BY_MEMBERS) : it,
    ),
  );
  return { content, members };
}

/** Whether JSON holds all of `value`, which must have no cycle. */
const isJson = (/** @type {unknown} */ value) => withinStack(() => isPlain(value));

module.exports = {
  bytesOf,
  classesOf,
  declaredContentsOf,
  describe,
  getterNamesOf,
  isJson,
  isRoot,
  isUnreadable,
  jsonOf,
  membersNamed,
  membersOf,
  strictJsonOf,
  symbolMembersOf,
  tagOf,
  textOf,
};
