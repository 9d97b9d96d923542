'use strict';

// Finds who sent a request. With no scope, this alone keeps one user's answer from another.
// `src/fingerprint/owner.rs` decides when two callers are the same.

const { isAsyncFunction, isPromise } = require('node:util').types;
const { bytesOf, describe, textOf } = require('../base/describe');
const { describeByClass } = require('../base/describe-by-class');
const { ignore } = require('../base/events');

/** @import { HttpRequest } from './decision' */
/** @typedef {import('../base/fingerprint').Caller} Caller */

/**
 * What stands under one name.
 * @typedef {object} Place
 * @property {string[]} ids Its members that may be the caller's id, best first.
 * @property {string[]} inner Its members that are places too.
 * @property {boolean} [mayBeId] Whether it may be the id itself, as opposed to a token.
 */

const USER_IDS = ['userId', 'user_id', 'uid'];

/** @type {Place} */
const USER = { ids: ['id', '_id', 'sub', ...USER_IDS, 'uuid'], inner: ['user'], mayBeId: true };
/** @type {Place} Its `id` comes last, since that may be the token's. */
const CLAIMS = {
  ids: ['sub', ...USER_IDS],
  inner: ['payload', 'claims', 'credentials', 'user', 'session'],
};
/** @type {Place} Its `id` is never the user's. */
const SESSION = { ids: USER_IDS, inner: ['user', 'currentUser', 'passport'] };

/** @type {Record<string, Place>} */
const PLACES = {
  user: USER,
  currentUser: USER,
  principal: USER,
  auth: CLAIMS,
  clerkAuth: CLAIMS,
  jwtPayload: CLAIMS,
  payload: CLAIMS,
  claims: CLAIMS,
  credentials: CLAIMS,
  apiKey: { ids: ['ownerId', ...USER_IDS], inner: ['user'] },
  session: SESSION,
  passport: SESSION,
  oidc: SESSION,
  locals: { ids: USER_IDS, inner: ['user', 'auth', 'session'] },
};

const ON_REQUEST = [
  'user',
  'auth',
  'apiKey',
  'currentUser',
  'principal',
  'jwtPayload',
  'clerkAuth',
  'oidc',
  'session',
  'locals',
];
const TENANTS_ON_REQUEST = [
  'tenant',
  'tenantId',
  'org',
  'orgId',
  'organization',
  'organizationId',
  'workspace',
  'workspaceId',
  'customer',
  'customerId',
];

const TENANTS = [
  ...TENANTS_ON_REQUEST,
  ...['tenant_id', 'org_id', 'organization_id', 'workspace_id', 'organisationId', 'tid', 'iss'],
  ...[
    'accountId',
    'account_id',
    'companyId',
    'company_id',
    'teamId',
    'team_id',
    'activeOrganizationId',
  ],
];

const ALL_ON_REQUEST = [...ON_REQUEST, 'userId', ...TENANTS_ON_REQUEST];

const CREDENTIAL_HEADER =
  /^(authorization|(x-)?(api-?key|(api|auth|access|session)-token|(user|customer)-id))$/;
/** Where a gateway that signs users in names them. */
const GATEWAY_HEADER =
  /^(x-(forwarded|auth-request)-(user|email)|x-amzn-oidc-identity|x-ms-client-principal-id|(x-goog|cf-access)-authenticated-user-(id|email))$/;
const TENANT_HEADER =
  /(^|-)((tenant|org|organi[sz]ation|workspace)(-?(id|slug|name|key|code))?|(account|company|team|project)-id|stripe-account)$/;

/** Most headers are neither, and this says so at less cost. */
const MAY_NAME_CALLER = /auth|api|token|user$|email$|-id|ten|org|work|acco/;

/** `session.passport.user.user` is as deep as an id lies. */
const MAX_DEPTH = 3;

/**
 * A promise is not waited for, since it may never settle. The credentials then decide.
 * @param {any} value
 */
function unlessPromise(value) {
  if (typeof value !== 'object' || !isPromise(value)) return value ?? undefined;
  return void value.catch(ignore);
}

/**
 * A getter may throw when nobody is signed in.
 * @param {any} holder
 * @param {string} name
 */
function read(holder, name) {
  try {
    // Unlike `holder[name]`, this has no inline cache for each new shape of request to miss.
    return unlessPromise(Reflect.get(holder, name));
  } catch {
    return undefined;
  }
}

/** @type {WeakMap<object, string[]>} Which of `ALL_ON_REQUEST` a framework's prototype has. */
const inheritedNames = new WeakMap();

/**
 * Which of `ALL_ON_REQUEST` a request has. To search its long chain of prototypes for each would
 * cost more than all the rest.
 * @param {object} holder
 */
function namesOn(holder) {
  const prototype = Object.getPrototypeOf(holder) ?? Object.prototype;
  let inherited = inheritedNames.get(prototype);
  if (!inherited)
    inheritedNames.set(prototype, (inherited = ALL_ON_REQUEST.filter((it) => it in prototype)));
  return ALL_ON_REQUEST.filter((it) => Object.hasOwn(holder, it) || inherited.includes(it));
}

/**
 * Clerk's `auth` is a function. One that is async or takes a request is middleware, and is not called.
 * @param {object} holder
 * @param {Function} auth
 */
function resultOf(holder, auth) {
  try {
    return isAsyncFunction(auth) || auth.length > 1 ? auth : unlessPromise(auth.call(holder));
  } catch {
    return undefined;
  }
}

/**
 * An id as text, or '' if `value` is none. `42` and `'42'` are one id, as are an ObjectId and its hex.
 * @param {any} value
 * @returns {string}
 */
function idText(value) {
  if (typeof value === 'string') return value && JSON.stringify(value);
  if (typeof value === 'number' || typeof value === 'bigint') return `"${value}"`;
  if (typeof value !== 'object' || value === null) return '';
  try {
    const json = value.toJSON?.();
    if (typeof json === 'string' || typeof json === 'number') return idText(json);
    const [text] = bytesOf(value) ? [] : textOf(value);
    // An id that cannot be read is none, or all such callers would be one.
    return text === undefined ? describe(value, refuseOpaque) : idText(text);
  } catch {
    return '';
  }
}

function refuseOpaque() {
  throw new TypeError();
}

/**
 * @param {object} holder
 * @param {string[]} names
 */
function firstId(holder, names) {
  for (const name of names) {
    const id = idText(read(holder, name));
    if (id) return id;
  }
  return '';
}

/** One look through the places where authentication leaves its results. */
class Search {
  id = '';
  /** The `id` of a token, which serves if nothing names its user. */
  lastResort = '';
  /** An email address or a user name. It can change, so it counts only as a credential. */
  name = '';
  /** Every one counts: a user's own tenant need not be the one that the request is for. */
  tenants = '';

  /**
   * @param {object} holder
   * @param {string} name
   * @param {any} value What `holder` has under `name`.
   */
  visit(holder, name, value, depth = 0) {
    const place = PLACES[name];
    if (place === CLAIMS && typeof value === 'function') value = resultOf(holder, value);
    if (Object(value) !== value) {
      if (place.mayBeId) this.id ||= idText(value);
      return;
    }
    this.id ||= firstId(value, place.ids);
    for (const tenant of TENANTS) this.addTenant(tenant, read(value, tenant));
    for (const inner of depth < MAX_DEPTH ? place.inner : []) {
      const member = read(value, inner);
      if (member !== undefined) this.visit(value, inner, member, depth + 1);
    }
    if (this.id) return;
    if (place === CLAIMS) this.lastResort ||= firstId(value, ['id', '_id']);
    if (place === USER && read(value, 'toHexString')) this.id = idText(value);
    // A key with no owner may be an app's, which many users come through.
    if (name === 'apiKey') this.addTenant(name, value);
    this.name ||= firstId(value, ['email', 'username']);
  }

  /**
   * @param {string} name
   * @param {any} value
   */
  addTenant(name, value) {
    if (value === undefined) return;
    const isRecord = typeof value === 'object' && !/id$/i.test(name) && !read(value, 'toHexString');
    const id = isRecord ? firstId(value, ['id', '_id', 'slug', 'name']) : idText(value);
    // One tenant counts once, in however many places and spellings it stands.
    const entry = id && `${name.replace(/(Id|_id)$/, '')}=${id}\n`;
    if (!this.tenants.includes(entry)) this.tenants += entry;
  }
}

/**
 * The id that release 0.2.0 finds, as it writes it.
 * @param {{ user?: any, auth?: any, apiKey?: any }} found What the first holder has.
 */
function earlierIdOf({ user, auth, apiKey }) {
  if (!user && !auth && !apiKey) return '';
  try {
    const ids = [user?.id, user?.sub, user?.userId, auth?.sub, auth?.payload?.sub, apiKey?.ownerId];
    const id = ids.map(unlessPromise).find((it) => (it ?? '') !== '' && typeof it !== 'function');
    if (id === undefined) return '';
    const value = typeof id.toJSON === 'function' ? id.toJSON() : id;
    return typeof value === 'object' ? describeByClass(id, String) : JSON.stringify(String(value));
  } catch {
    return '';
  }
}

/**
 * @param {HttpRequest} request
 * @param {string[]} names
 */
const headerLines = ({ header }, names) =>
  names
    .sort()
    .reduce((lines, name) => (header(name) ? `${lines}${name}:${header(name)}\n` : lines), '');

/**
 * @param {HttpRequest} request
 * @returns {Caller}
 */
function callerOf(request) {
  const search = new Search();
  let earlierId;
  let previous;
  for (const holder of request.holders()) {
    if (!holder || holder === previous) continue;
    previous = holder;
    /** @type {Record<string, unknown>} */
    const found = {};
    for (const name of namesOn(holder)) {
      const value = (found[name] = read(holder, name));
      if (value === undefined) continue;
      if (name === 'userId') search.id ||= idText(value);
      else if (name in PLACES) search.visit(holder, name, value);
      else search.addTenant(name, value);
    }
    earlierId ??= earlierIdOf(found);
  }

  const [credentialNames, tenantNames] = /** @type {string[][]} */ ([[], []]);
  for (const name of request.headerNames()) {
    if (!MAY_NAME_CALLER.test(name)) continue;
    if (CREDENTIAL_HEADER.test(name) || GATEWAY_HEADER.test(name)) credentialNames.push(name);
    else if (TENANT_HEADER.test(name)) tenantNames.push(name);
  }
  const id = search.id || search.lastResort;
  return {
    earlierId: earlierId ?? '',
    id,
    tenant: search.tenants,
    tenantHeaders: headerLines(request, tenantNames),
    credentials: headerLines(request, credentialNames) + (id ? '' : search.name),
    cookies: request.header('cookie') ?? '',
    hosts: id && `${request.host()},${request.header('x-forwarded-host') ?? ''}`,
  };
}

/** @param {HttpRequest} request */
function hasCredentials({ holders, header }) {
  if (header('authorization') || header('x-api-key')) return true;
  const [holder] = holders();
  return Boolean(read(holder, 'user') || read(holder, 'auth') || read(holder, 'apiKey'));
}

module.exports = { callerOf, hasCredentials };
