'use strict';

// `examples/express.ts` is compiled and run in `installing.test.js`.

const fs = require('node:fs');
const path = require('node:path');
const { postgresEnv } = require('../harness/servers');
const { HANDLES } = require('./support');
const { ROOT, node, outcomeOf } = require('./support/commands');
const { relayTo } = require('./support/remote');

const OUTPUTS = {
  'demo.js':
    /ch_1.*far: 1.*ch_1.*\(replayed\).*far: 1.*ch_2.*far: 2.*422 \w+MISMATCH\s+charges so far: 2$/s,
  'webhook.js': /^shipping order-1\nhandled duplicate duplicate$/,
  'metrics.js': /^\w+run_total 1\n\w+replay_total 2\n\w+mismatch_total 1$/,
  'crash-retry.js': /^ch_1, recovered: true$/,
  'crash-reject.js': /^IDEMPOTENCY_OUTCOME_UNKNOWN\nabandoned\nsent$/,
  'transaction.js': /^first: cached false, rows 1\nretry: cached true, rows 1$/,
  'drizzle.js':
    /^first: cached false, transfer 1, balance 70\nagain: cached true, transfer 1, balance 70$/,
  prisma: /^first: 201, transfer 1, balance 70\nretry: 201, transfer 1, balance 70$/,
};

const examples = fs.readdirSync(path.join(ROOT, 'examples')).filter((it) => !it.endsWith('.ts'));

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

test("the README's code pays once", async () => {
  const readme = fs.readFileSync(path.join(ROOT, 'README.md'), 'utf8');
  const blocks = [...readme.matchAll(/```js\n(.*?)```/gs)].map(([, code]) => code);
  // What the README leaves to its reader.
  const program = `
    import { drizzle } from 'drizzle-orm/node-postgres';
    import { Pool } from 'pg';
    const pool = new Pool({ options: '-c search_path=readme' });
    await pool.query('CREATE SCHEMA readme; CREATE TABLE transfers (id serial)');
    const db = drizzle(pool);
    const insertTransfer = async (tx) =>
      (await tx.execute('INSERT INTO transfers DEFAULT VALUES RETURNING id')).rows[0];
    let charges = 0;
    const charge = async () => ({ id: ++charges });
    const authenticate = (req, res, next) => next(void (req.user = { id: 7 }));
    const [event, tenantId] = [{ id: 'evt_1' }, 'acme'];
    ${blocks.join('\n')}
    const server = app.listen(0, '127.0.0.1', async () => {
      const post = async (path) => {
        const headers = { 'Idempotency-Key': path, 'Content-Type': 'application/json' };
        const url = 'http://127.0.0.1:' + server.address().port + path;
        return (await fetch(url, { method: 'POST', headers, body: '{}' })).text();
      };
      console.log(value.id, cached, await post('/payments'), await post('/payments'));
      console.log(await post('/transfers'), await post('/transfers'));
      server.close();
      await pool.end();
    });`;
  const output = await node(['--input-type=module', '-e', program], { env: postgresEnv() });
  expect(output).toBe('1 false {"id":2} {"id":2}\n{"id":1} {"id":1}');
});

test('node:sqlite is tested wherever Node has it', () => {
  const [major, minor] = process.versions.node.split('.').map(Number);
  const hasIt = major > 23 || (major === 22 && minor >= 13) || (major === 23 && minor >= 4);
  expect(HANDLES.includes('node:sqlite')).toBe(hasIt);
});
