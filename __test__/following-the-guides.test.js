'use strict';

// The programs of the manual's first pages, with the packed tarball.

const { randomUUID } = require('node:crypto');
const express = require('express');
const { sqlOf } = require('../harness/backends');
const { mysqlConnection } = require('../harness/mysql');
const { HOST, ports } = require('../harness/servers');
const { SECRET, defer } = require('./support');
const { node, run } = require('./support/commands');
const { GUIDES, projectOf } = require('./support/docs');
const { serve } = require('./support/http');

jest.setTimeout(180_000);

const NEIGHBOURS = ['@opentelemetry', 'express', 'ioredis', 'kysely', 'mysql2', 'pg'];
const { expectReplay, launchServer, project } = projectOf(GUIDES, NEIGHBOURS);

const ACME = { 'X-Tenant': 'acme' };

/** The URL of an empty database, since the programs use the default table. */
async function newDatabase(kind) {
  const [name, port] = [`guide_${randomUUID().slice(0, 8)}`, ports()[kind]];
  const { pool } = sqlOf({ kind, port });
  await pool.query(`CREATE DATABASE ${name}`).finally(() => pool.end());
  const user = kind === 'mysql' ? mysqlConnection(port).user : 'oncekey';
  return { DATABASE_URL: `${kind}://${user}@${HOST}:${port}/${name}` };
}

describe('guard a route', () => {
  const twice = async (post, request) => [await post(request), await post(request)];

  test('the table of answers holds', async () => {
    const post = await expectReplay(['shop.mjs']);
    expect((await post({ path: '/payments', key: null, headers: ACME })).status).toBe(400);
  });

  test('a failure after keep() is replayed', async () => {
    const post = await launchServer(['shop.mjs']);
    expect(await twice(post, { path: '/subscriptions', headers: ACME })).toMatchObject([
      { status: 500, isReplay: false },
      { status: 500, isReplay: true },
    ]);
  });

  test('a form that is submitted twice goes to one payment', async () => {
    const headers = { 'Content-Type': 'application/x-www-form-urlencoded' };
    const form = { path: '/checkout', key: null, body: 'formKey=f1&amount=42', headers };
    const [first, second] = await twice(await launchServer(['shop.mjs']), form);
    expect([first.status, second.status]).toEqual([303, 303]);
    expect(second.headers.location).toBe(first.headers.location);
  });

  test('a timeout keeps the key', async () => {
    const post = await launchServer(['shop.mjs']);
    const answers = await twice(post, { path: '/reports', headers: ACME });
    expect(answers.map(({ status }) => status)).toEqual([503, 409]);
  });
});

test.each([
  ['postgres', () => newDatabase('postgres')],
  ['mysql', () => newDatabase('mysql')],
  ['redis', () => ({ REDIS_URL: `redis://${HOST}:${ports().redis}` })],
  ['sqlite', () => ({ IDEMPOTENCY_SECRET: SECRET })],
])('the %s store replays in a second process', async (kind, envOf) => {
  const program = `import store from './${kind}-store.mjs';
    console.log((await store.execute({ key: '${randomUUID()}' }, () => 1)).cached);
    process.exit();`;
  const options = { ...project, env: { ...process.env, ...(await envOf()) } };
  const isReplay = () => node(['--input-type=module', '-e', program], options);
  expect([await isReplay(), await isReplay()]).toEqual(['false', 'true']);
});

describe('make a charge exactly once', () => {
  test('a transfer is written once', async () => {
    const env = await newDatabase('postgres');
    await expectReplay(['transfers.mjs'], env);
    const { pool } = sqlOf({ kind: 'postgres' }, { connectionString: env.DATABASE_URL });
    defer(() => pool.end());
    // One for each of the two tenants.
    expect((await pool.query('SELECT id FROM transfers')).rows).toEqual([{ id: 1 }, { id: 2 }]);
  });

  test('the provider gets the key, a decline frees it, and a broken connection holds it', async () => {
    const keys = [];
    const provider = express().post('/charges', express.json(), (req, res) => {
      const { amount } = req.body;
      keys.push(req.get('Idempotency-Key'));
      if (amount === 0) req.socket.destroy();
      else res.status(amount < 0 ? 402 : 201).json({ id: randomUUID(), amount });
    });
    const PROVIDER_URL = `http://${HOST}:${(await serve(provider)).port}`;
    const env = { ...(await newDatabase('postgres')), PROVIDER_URL };
    const post = await expectReplay(['charges.mjs'], env);
    const statuses = [];
    for (const amount of [-1, -1, 0, 0]) {
      const request = { path: '/payments', key: `k${amount}`, json: { amount }, headers: ACME };
      statuses.push((await post(request)).status);
    }
    expect(statuses).toEqual([402, 402, 500, 409]);
    expect(keys.slice(2)).toEqual(['acme:k-1', 'acme:k-1', 'acme:k0']);
  });
});

describe('run it in production', () => {
  test('it replays, logs a mismatch, ends by itself, and the command finds its key', async () => {
    const env = { ...(await newDatabase('postgres')), IDEMPOTENCY_SECRET: SECRET };
    const post = await expectReplay(['server.mjs'], env);
    await post({ path: '/payments', key: 'order-1', json: { orderId: 'o_77' }, headers: ACME });
    const { status, output } = await post.output.stop('SIGTERM');
    expect([status, JSON.parse(output).type]).toEqual([0, 'idempotency.mismatch']);

    const command = '--no -- oncekey --store ./store.mjs show --key order-1 --scope acme';
    const options = { ...project, env: { ...process.env, ...env } };
    expect(await run('npx', command.split(' '), options)).toMatch(/completed.*o_77/s);
  });

  test('it does not start without its secret', async () => {
    const options = { ...project, env: { ...process.env, ...(await newDatabase('postgres')) } };
    await expect(node(['server.mjs'], options)).rejects.toThrow('"requireSealed" needs a secret');
  });
});
