'use strict';

const { createPlace } = require('../support/backends');
const { MAIN, tempDir } = require('../support');
const { start } = require('../support/programs');

const CHUNKS = {
  memory: [],
  'better-sqlite3': ['sqlite'],
  ioredis: ['redis'],
  postgres: ['postgres', 'sql'],
  mysql: ['mysql', 'sql'],
  mongodb: ['mongo', 'sql'],
  dynamodb: ['dynamo'],
};

test.each(MAIN)(
  'on %s, only that driver is loaded, and nothing once requests come',
  async (kind) => {
    const { report } = await start('list-loaded', { place: await createPlace(kind, tempDir()) });
    expect(report).toEqual({
      byRequire: ['core'],
      byStore: CHUNKS[kind] ?? [kind],
      byGuard: ['http'],
      byServing: [],
      statuses: [200, 200, 422],
    });
  },
);

test("a first store under a test's fake timers leaves later ones working", async () => {
  const { report } = await start('fake-timers', { path: `${tempDir()}/keys.db` });
  expect(report).toEqual({ value: 'paid' });
});

test('a copy that was required before jest.resetModules() still throws its own errors', async () => {
  jest.resetModules();
  const { InvalidIdempotencyKeyError, createIdempotencyStore, httpIdempotency } = require('../..');
  jest.resetModules();
  expect(httpIdempotency(createIdempotencyStore())).toHaveLength(3);
  const refusal = createIdempotencyStore().reserve({ key: '' });
  await expect(refusal).rejects.toBeInstanceOf(InvalidIdempotencyKeyError);
});
