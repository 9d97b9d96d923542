'use strict';

// `examples/express.ts` runs in `installing.test.js`, and `clients/` in `following-the-recipes.test.js`.

const fs = require('node:fs');
const path = require('node:path');
const { postgresEnv } = require('./support/servers');
const { HANDLES } = require('./support');
const { ROOT, node, outcomeOf } = require('./support/commands');
const { relayTo } = require('./support/remote');

const DEMO = `A first request
  1 x 201 {"id":"ch_1","amount":4200}
  charges so far: 1
Its retry
  1 x 201 {"id":"ch_1","amount":4200} (replayed)
  charges so far: 1
Its key with a changed body
  1 x 422 IDEMPOTENCY_KEY_MISMATCH
  charges so far: 1
A stranger's retry of it
  1 x 422 IDEMPOTENCY_CALLER_MISMATCH
  charges so far: 1
20 concurrent duplicates of a new order
  ...
  charges so far: 2
A payment that times out
  1 x 503 TIMED_OUT
  charges so far: 3
Its retry, while the bank is still at work
  1 x 409 IDEMPOTENCY_IN_FLIGHT
  charges so far: 3
Its retry, once the bank has answered
  1 x 201 {"id":"ch_3","amount":1500} (replayed)
  charges so far: 3`;

/** The duplicates' answers come in any order. */
const literally = (text) => text.replace(/[(){}]/g, '\\$&').replace('...', '[^]*ch_2[^]*');

const CHECKOUT = `The provider charges the card. The server is killed before it hears of that
The client gets no answer
  order: done
  charge: started
  receipt: not begun
The client retries on a new server
The provider has seen this key, and gives the same charge
The receipt is mailed
The client gets 201, for ch_1
  order: skipped, 1 row
  charge: run again, 1 charge
  receipt: run, 1 mail`;

const OUTPUTS = {
  checkout: new RegExp(`^${CHECKOUT}$`),
  'demo.js': new RegExp(`^${literally(DEMO)}$`),
  'webhook.js': /^shipping order-1\nhandled duplicate duplicate$/,
  'full-adapter.js': /^\d\d+ rules hold$/,
  'metrics.js': /^\w+run_total 1\n\w+replay_total 2\n\w+mismatch_total 1$/,
  'crash-retry.js': /^ch_1, recovered: true$/,
  'crash-reject.js': /^IDEMPOTENCY_OUTCOME_UNKNOWN\nabandoned\nsent$/,
  'transaction.js': /^first: cached false, rows 1\nretry: cached true, rows 1$/,
  'drizzle.js':
    /^first: cached false, transfer 1, balance 70\nagain: cached true, transfer 1, balance 70$/,
  prisma: /^first: 201, transfer 1, balance 70\nretry: 201, transfer 1, balance 70$/,
};

const examples = fs
  .readdirSync(path.join(ROOT, 'examples'))
  .filter((it) => !/^clients$|\.ts$/.test(it));

test.each(examples)('%s prints what it should, and ends', async (name) => {
  const output = await node([`examples/${name}`], { env: postgresEnv() });
  expect(output).toMatch(OUTPUTS[name]);
});

test('in drizzle.js, a connection that breaks at BEGIN fails the job, and is no uncaught event', async () => {
  const env = postgresEnv();
  const relay = await relayTo(env.PGPORT);
  relay.cutOn(/begin/, 'request');
  const options = { env: { ...env, PGPORT: relay.port } };
  const { stderr } = await outcomeOf(process.execPath, ['examples/drizzle.js'], options);
  expect(stderr).not.toContain("Unhandled 'error' event");
  expect(stderr).toContain('Failed query: begin');
});

test('node:sqlite is tested wherever Node has it', () => {
  const [major, minor] = process.versions.node.split('.').map(Number);
  const hasIt = major > 23 || (major === 22 && minor >= 13) || (major === 23 && minor >= 4);
  expect(HANDLES.includes('node:sqlite')).toBe(hasIt);
});
