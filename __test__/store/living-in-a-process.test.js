'use strict';

const { MemoryAdapter, SqliteAdapter, createIdempotencyStore } = require('../..');
const { defer, tempDir } = require('../support');
const { run } = require('../support/commands');

/** The state of the key once a script that charged it has ended. */
async function stateAfter(settings) {
  const path = `${tempDir()}/keys.db`;
  const script = require.resolve('../programs/charge-and-end');
  await run(process.execPath, [script, JSON.stringify({ path, ...settings })]);
  const store = createIdempotencyStore({ adapter: new SqliteAdapter({ path, seal: false }) });
  defer(store.close);
  return (await store.inspect({ key: 'order-1' })).state;
}

test('close() waits for a running handler', async () => {
  expect(await stateAfter({ exits: true })).toBe('completed');
});

test('a script outlasts a short outage at its save', async () => {
  expect(await stateAfter({ outageMs: 150 })).toBe('completed');
});

test('but by one lease at most', async () => {
  const settings = { outageMs: 3_600_000, options: { inFlightTtlMs: 400 } };
  expect(await stateAfter(settings)).toMatch(/in_flight|abandoned/);
});

test("a cluster's worker must name its adapter", async () => {
  expect(await run(process.execPath, [require.resolve('../programs/start-in-cluster')])).toBe(
    'IDEMPOTENCY_INVALID_ARGUMENT started',
  );
});

test('so must a function on AWS Lambda', () => {
  jest.replaceProperty(process, 'env', { ...process.env, AWS_LAMBDA_FUNCTION_NAME: 'pay' });
  expect(() => createIdempotencyStore()).toThrow(/on AWS Lambda.*"adapter"/);
  expect(createIdempotencyStore({ adapter: new MemoryAdapter() })).toHaveProperty('execute');
});
