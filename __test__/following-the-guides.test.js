'use strict';

// The programs of the manual's first pages, with the packed tarball.

const { randomUUID } = require('node:crypto');
const fs = require('node:fs');
const path = require('node:path');
const { transformSync } = require('esbuild');
const { PostgresAdapter, createIdempotencyStore } = require('..');
const { sqlOf } = require('./support/backends');
const { mysqlConnection } = require('./support/mysql');
const { dynamoEnv } = require('./support/dynamo');
const { mongoUrl } = require('./support/mongo');
const { HOST, MONGO, ports } = require('./support/servers');
const { SECRET, defer, sleep, until, untilState } = require('./support');
const { node, run } = require('./support/commands');
const { GUIDES, PROVIDER, blocksOf, projectOf } = require('./support/docs');
const { clientOfMock, mockStripe } = require('./support/stripe');

jest.setTimeout(180_000);

const NEIGHBOURS = '@aws-sdk @opentelemetry express ioredis kysely mongodb mysql2 pg'.split(' ');
const { expectReplay, launchServer, project, projectWith, read, runs, write } = projectOf(
  GUIDES,
  NEIGHBOURS,
);

const ACME = { 'X-Tenant': 'acme' };

/** The URL of an empty database, since the programs use the default table. */
async function newDatabase(kind) {
  const [name, port] = [`guide_${randomUUID().slice(0, 8)}`, ports()[kind]];
  const { pool } = sqlOf({ kind, port });
  await pool.query(`CREATE DATABASE ${name}`).finally(() => pool.end());
  const user = kind === 'mysql' ? mysqlConnection(port).user : 'oncekey';
  return { DATABASE_URL: `${kind}://${user}@${HOST}:${port}/${name}` };
}

async function newDynamoTable() {
  const env = { ...dynamoEnv(ports().dynamodb), IDEMPOTENCY_TABLE: `guide_${randomUUID()}` };
  // dynalite has no time to live.
  write('create.mjs', read('create-table.mjs').replace(/.*updateTimeToLive[^]*/, ''));
  await node(['create.mjs'], { ...project, env: { ...process.env, ...env } });
  return env;
}

const twice = async (post, request) => [await post(request), await post(request)];

/** Sends a request until its key is no longer in flight. */
async function onceSettled(post, request) {
  let answer;
  await until(async () => (answer = await post(request)).code !== 'IN_FLIGHT' || sleep(50));
  return answer;
}

describe(`the README: ${runs('app.mjs')}`, () => {
  const payment = { path: '/payments', json: { amount: 42 } };

  async function starterOf(code) {
    const cwd = await projectWith(['express']);
    fs.writeFileSync(path.join(cwd, 'app.mjs'), code);
    return () => launchServer(['app.mjs'], {}, cwd);
  }

  test('its first block needs only Express, prints nothing, and replays after a kill', async () => {
    const start = await starterOf(blocksOf('README')[0].code);
    const post = await start();
    const first = await post(payment);
    expect([first.status, JSON.parse(first.text).amount]).toEqual([201, 42]);
    expect((await post({ ...payment, json: { amount: 43 } })).status).toBe(422);
    expect((await post.output.stop('SIGKILL')).output).toBe('');
    expect(await (await start())(payment)).toMatchObject({ text: first.text, isReplay: true });
  });

  test("its first block never gives one caller another's answer", async () => {
    const post = await (await starterOf(blocksOf('README')[0].code))();
    const as = (user) => post({ ...payment, headers: { Authorization: `Bearer ${user}` } });
    expect([await as('alice'), await as('mallory'), await as('alice')]).toMatchObject([
      { status: 201, isReplay: false },
      { code: 'CALLER_MISMATCH' },
      { status: 201, isReplay: true },
    ]);
  });

  test('its call outside HTTP gives one value at each start', async () => {
    const start = await starterOf(read('app.mjs'));
    async function printed() {
      const { output } = await start();
      await until(output);
      return (await output.stop('SIGKILL')).output;
    }
    const first = await printed();
    expect(first).toMatch(/^[\w-]{36} false\n$/);
    expect(await printed()).toBe(first.replace('false', 'true'));
  });
});

describe(`guard a route: ${runs('shop.mjs')}`, () => {
  test('the table of answers holds', async () => {
    const post = await expectReplay(['shop.mjs']);
    expect((await post({ path: '/payments', key: null, headers: ACME })).status).toBe(400);
  });

  test('a retry goes on from the step that failed', async () => {
    const post = await launchServer(['shop.mjs']);
    expect(await twice(post, { path: '/subscriptions', headers: ACME })).toMatchObject([
      { status: 500 },
      { status: 201, isReplay: false },
    ]);
  });

  test('a form that is submitted twice goes to one payment', async () => {
    const headers = { 'Content-Type': 'application/x-www-form-urlencoded' };
    const form = { path: '/checkout', key: null, body: 'formKey=f1&amount=42', headers };
    const [first, second] = await twice(await launchServer(['shop.mjs']), form);
    expect([first.status, second.status]).toEqual([303, 303]);
    expect(second.headers.location).toBe(first.headers.location);
  });

  test('a timeout keeps the key, and the late answer is replayed', async () => {
    const post = await launchServer(['shop.mjs']);
    const report = { path: '/reports', json: { amount: 42 }, headers: ACME };
    expect(await twice(post, report)).toMatchObject([{ status: 503 }, { status: 409 }]);
    const late = await onceSettled(post, report);
    expect([late.status, late.isReplay, JSON.parse(late.text).amount]).toEqual([201, true, 42]);
  });
});

test.each([
  [runs('postgres-store.mjs'), () => newDatabase('postgres')],
  [runs('mysql-store.mjs'), () => newDatabase('mysql')],
  ...[runs('mongo-store.mjs')]
    .slice(0, MONGO.length)
    .map((file) => [file, () => ({ MONGODB_URL: mongoUrl(ports().mongodb) })]),
  [runs('create-table.mjs') && runs('dynamo-store.mjs'), newDynamoTable],
  [runs('redis-store.mjs'), () => ({ REDIS_URL: `redis://${HOST}:${ports().redis}` })],
  [runs('sqlite-store.mjs'), () => ({ IDEMPOTENCY_SECRET: SECRET })],
])('%s replays in a second process', async (file, envOf) => {
  const program = `import store from './${file}';
    console.log((await store.execute({ key: '${randomUUID()}' }, () => 1)).cached);
    process.exit();`;
  const options = { ...project, env: { ...process.env, ...(await envOf()) } };
  const isReplay = () => node(['--input-type=module', '-e', program], options);
  expect([await isReplay(), await isReplay()]).toEqual(['false', 'true']);
});

describe('make a charge exactly once', () => {
  test(`${runs('transfers.mjs')} writes a transfer once`, async () => {
    const env = await newDatabase('postgres');
    await expectReplay(['transfers.mjs'], env);
    const { pool } = sqlOf({ kind: 'postgres' }, { connectionString: env.DATABASE_URL });
    defer(() => pool.end());
    // One for each of the two tenants.
    expect((await pool.query('SELECT id FROM transfers')).rows).toEqual([{ id: 1 }, { id: 2 }]);
  });
});

describe(`finish a checkout: ${runs('checkout.mts')}`, () => {
  const cart = (paymentMethod, key) => ({
    path: '/checkout',
    key,
    json: { amount: 42, paymentMethod },
    headers: ACME,
  });

  beforeAll(() => {
    for (const [name, text] of clientOfMock()) write(name, text);
  });

  async function start(sweepMs = 60_000) {
    const source = read('checkout.mts').replace('60_000', sweepMs);
    write('checkout.mjs', transformSync(source, { loader: 'ts' }).code);
    const [stripe, env] = [await mockStripe(), await newDatabase('postgres')];
    const post = await launchServer(['checkout.mjs'], { ...env, ...stripe.env });
    const { pool } = sqlOf({ kind: 'postgres' }, { connectionString: env.DATABASE_URL });
    defer(() => pool.end());
    const mails = () => post.output().split('Mailed').length - 1;
    const orders = async () => (await pool.query('SELECT FROM orders')).rowCount;
    return { stripe, post, mails, orders };
  }

  test('a lost reply costs no second order, charge or mail, with a retry or without', async () => {
    const { stripe, post, mails, orders } = await start(1000);
    for (const [at, key] of ['retried', 'left'].entries()) {
      stripe.fault = 'lost reply';
      expect((await post(cart('pm_good', key))).status).toBe(500);
      stripe.fault = undefined;
      if (key === 'left') await until(() => mails() === 2);
      const { order } = JSON.parse((await onceSettled(post, cart('pm_good', key))).text);
      expect([order, stripe.charges()]).toEqual([at + 1, at + 1]);
    }
    expect([mails(), await orders()]).toEqual([2, 2]);
  });

  test('a card that is declined or unknown is final, and its order is undone', async () => {
    const { post, mails, orders } = await start();
    for (const card of ['pm_declined', 'pm_unknown']) {
      expect(await twice(post, cart(card, card))).toMatchObject([
        { status: 402, isReplay: false },
        { status: 402, isReplay: true },
      ]);
    }
    expect([mails(), await orders()]).toEqual([0, 0]);
  });

  test('a refusal that follows a lost reply does not undo the order that was charged', async () => {
    const { stripe, post, orders } = await start();
    for (const fault of ['lost reply', 400, 401, 409, 429, 'idempotency error']) {
      stripe.fault = fault;
      expect([fault, (await post(cart('pm_good', 'k'))).status]).not.toEqual([fault, 402]);
    }
    stripe.fault = undefined;
    const { status } = await post(cart('pm_good', 'k'));
    expect([status, stripe.charges(), await orders()]).toEqual([201, 1, 1]);
  });
});

test(`${runs('reconcile.mjs')} resolves the abandoned keys that were charged`, async () => {
  const env = { ...(await newDatabase('postgres')), IDEMPOTENCY_SECRET: SECRET };
  const { pool } = sqlOf({ kind: 'postgres' }, { connectionString: env.DATABASE_URL });
  defer(() => pool.end());
  await pool.query(PostgresAdapter.schemaSql());
  const adapter = new PostgresAdapter(pool);
  const store = createIdempotencyStore({ adapter, secret: SECRET, inFlightTtlMs: 200 });
  defer(store.close);
  const [paid, unpaid] = ['paid', 'unpaid'].map((key) => ({ key, scope: 'acme' }));
  for (const ref of [paid, unpaid]) {
    const crash = ({ abandon }) => (abandon(), Promise.reject(new Error('lost')));
    await expect(store.execute(ref, crash, { order: ref.key })).rejects.toThrow('lost');
    await untilState(store, ref, 'abandoned');
  }
  write('provider.mjs', PROVIDER);
  await node(['reconcile.mjs'], { ...project, env: { ...process.env, ...env } });
  const states = [(await store.inspect(paid)).state, (await store.inspect(unpaid)).state];
  expect(states).toEqual(['completed', 'abandoned']);
});

describe(`run it in production: ${runs('store.mjs', 'server.mjs')}`, () => {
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

test('every link of the installed package leads to a file in it, and to a heading there', () => {
  const installed = path.join(project.cwd, 'node_modules', 'oncekey');
  const textOf = (file) => fs.readFileSync(file, 'utf8');
  const anchorOf = ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-');
  const anchorsOf = (file) => [...textOf(file).matchAll(/^#+ (.*)/gm)].map(anchorOf);
  const pages = fs.readdirSync(installed, { recursive: true }).filter((it) => it.endsWith('.md'));
  const broken = pages.flatMap((name) => {
    const from = path.join(installed, name);
    const links = [...textOf(from).matchAll(/\]\((?!https:)([^)#]*)#?([^)]*)\)/g)];
    const isSound = ([, target, anchor]) => {
      const to = target ? path.resolve(from, '..', target) : from;
      return fs.existsSync(to) && (!anchor || anchorsOf(to).includes(anchor));
    };
    return links.filter((link) => !isSound(link)).map(([link]) => `${name}: ${link}`);
  });
  expect([pages.includes('docs/api.md'), broken]).toEqual([true, []]);
});
