'use strict';

const { SECRET, open, newPlace, warnings } = require('../support');
const { HOSTS, hostOf, serveOn } = require('../support/serve-on');
const { outcomes } = require('../support/http');

/** Where each host's authentication leaves the user. */
const SIGN_IN = {
  Hono: (c, user) => c.set('jwtPayload', user),
  Koa: (ctx, user) => (ctx.state.user = user),
};

const ada = (headers) => ({ user: 'ada', ...headers });
const token = (Authorization) => ({ Authorization });

/** The headers of a request and of its retry, and what the retry gets. */
const RETRIES = [
  ['a refreshed token', ada(token('a')), ada(token('b')), 'replay'],
  ['a new session', ada({ Cookie: 'sid=1' }), ada({ Cookie: 'sid=2' }), 'replay'],
  ['another user', ada(token('a')), { user: 'bob', ...token('a') }, 422],
  ['another tenant', ada({ org: 1 }), ada({ org: 2 }), 422],
  ['another tenant header', ada({ 'X-Tenant-Id': 1 }), ada({ 'X-Tenant-Id': 2 }), 422],
  ['no id', ada(token('a')), token('b'), 422],
  ['no id, and the same token', ada(token('a')), token('a'), 'replay'],
  ['no id, and only the same tenant header', ada({ 'X-Org': 1 }), { 'X-Org': 1 }, 422],
  ['the same id on another host', ada({ Host: 'a.test' }), ada({ Host: 'b.test' }), 409],
  [
    'the same id behind a proxy',
    ada({ 'X-Forwarded-Host': 'a' }),
    ada({ 'X-Forwarded-Host': 'b' }),
    409,
  ],
  [
    'the same token on another host',
    ada({ Host: 'a.test', ...token('a') }),
    ada({ Host: 'b.test', ...token('a') }),
    'replay',
  ],
  ['another port', ada({ Host: 'a.test:81' }), ada({ Host: 'A.test' }), 'replay'],
  ['nobody on another host', { Host: 'a.test' }, { Host: 'b.test' }, 'replay'],
  ['another token', token('a'), token('b'), 409],
  ['another API key', { 'X-Api-Key': 'a' }, { 'X-Api-Key': 'b' }, 409],
  ['another session', { Cookie: 'connect.sid=1' }, { Cookie: 'connect.sid=2' }, 409],
  ['a first session', {}, { Cookie: '__session=1' }, 409],
  ['no id, and another tenant header', { 'X-Org-Id': 1 }, { 'X-Org-Id': 2 }, 409],
  ['cookies in another order', { Cookie: 'sid=1; jwt=2' }, { Cookie: 'jwt=2;sid=1' }, 'replay'],
  [
    'other analytics and CSRF cookies',
    { Cookie: 'sid=1; __stripe_sid=1; _hjSession_7=1; XSRF-TOKEN=1' },
    { Cookie: '_ga=2; __stripe_sid=2; sid=1; XSRF-TOKEN=2' },
    'replay',
  ],
  ['a first analytics cookie', {}, { Cookie: '_ga=1' }, 'replay'],
];

function serveUnscoped(host, { store, ...options } = {}) {
  const { headerOf } = hostOf(host);
  const signIn = SIGN_IN[host] ?? ((request, user) => (request.user = user));
  // The shared app has no users, and this is its last code to run before the caller is looked for.
  function scope(request) {
    const [sub, orgId] = ['user', 'org'].map((name) => headerOf(request, name));
    if (sub) signIn(request, { sub, orgId });
    return '';
  }
  return serveOn(host, { store, options: { scope, ...options } });
}

async function expectRetries(post) {
  for (const [key, first, retry, expected] of RETRIES) {
    const requests = [first, retry, first].map((headers) => ({ headers }));
    const seen = await outcomes(post, requests, key.replace(/\W/g, '-'));
    expect([key, ...seen]).toEqual([key, 201, expected, 'replay']);
  }
  expect(post.runs()).toBe(RETRIES.length);
}

beforeEach(() => void warnings());

test.each(HOSTS)('on %s an answer goes only to its caller', async (host) => {
  await expectRetries(await serveUnscoped(host));
});

test('so it does with fingerprint: false', async () => {
  await expectRetries(await serveUnscoped('Express', { fingerprint: false }));
});

test.each([[true], [false]])('and with a secret, and seal: %s', async (seal) => {
  const { store } = await open({ ...(await newPlace('sqlite')), seal }, { secret: SECRET });
  await expectRetries(await serveUnscoped('Express', { store }));
});

test.each([
  ['another user', { headers: { user: 'bob' } }, 422, 'CALLER_MISMATCH'],
  [
    'another user, with another body',
    { headers: { user: 'bob' }, json: {} },
    422,
    'CALLER_MISMATCH',
  ],
  ['who may be the same', { headers: ada({ Host: 'b.test' }) }, 409, 'CALLER_MISMATCH'],
  [
    'who may be, with another body',
    { headers: ada({ Host: 'b.test' }), json: {} },
    422,
    'KEY_MISMATCH',
  ],
])('the refusal of %s says so, and advises no new key', async (_who, retry, status, code) => {
  const { store, seen } = await open('memory');
  const post = await serveUnscoped('Express', { store });
  await post({ headers: ada() });
  const answer = await post(retry);
  expect(answer).toMatchObject({ status, code, problem: { status } });
  expect(answer.headers['retry-after']).toBeUndefined();
  expect(answer.text).not.toMatch(/new (key|one)/i);
  expect(seen()).toEqual(['run', 'mismatch']);
});
