'use strict';

const { createIdempotencyStore } = require('../..');
const { HOSTS, hostOf } = require('../support/serve-on');

describe.each(HOSTS.filter((host) => host !== 'Express'))('%s refuses to start', (host) => {
  test.each([
    ['scope', { options: {} }],
    ['scope', { options: { scope: 'user' } }],
    ['store', { store: {}, options: { scope: false } }],
    ['ttlMs', { options: { scope: false, ttlMs: -1 } }],
    ['ttl', { options: { scope: false, ttl: 1 } }],
    ['key', { options: { scope: false, key: () => 'a', header: 'X-Id' } }],
  ])('and names "%s" for %j', async (option, app) => {
    const start = async () =>
      hostOf(host).createServer({ store: createIdempotencyStore(), ...app });
    await expect(start()).rejects.toMatchObject({
      code: 'IDEMPOTENCY_INVALID_ARGUMENT',
      message: expect.stringContaining(`"${option}"`),
    });
  });
});
