'use strict';

// The programs in the docs, as they stand there, with the packed tarball.

const fs = require('node:fs');
const path = require('node:path');
const { Queue } = require('bullmq');
const Stripe = require('stripe');
const { createIdempotencyStore, httpIdempotency } = require('..');
const { SECRET, defer, open, until } = require('./support');
const { ROOT, node, outcomeOf, tool } = require('./support/commands');
const { CONVENTIONS, GUIDES, PROVIDER, RECIPES, blocksOf, projectOf } = require('./support/docs');
const { app, serve } = require('./support/http');

jest.setTimeout(180_000);

const NEIGHBOURS = (
  '@hono @koa @nestjs @opentelemetry @types bullmq esbuild express fastify got hono ioredis koa ' +
  'ky kysely mysql2 next pg react react-dom reflect-metadata rxjs stripe ' +
  '@apollo @aws-sdk @trpc @vercel graphql graphql-yoga kafkajs mongodb'
).split(' ');

const { expectReplay, launch, launchServer, project, read, runs, write } = projectOf(
  RECIPES,
  NEIGHBOURS,
);

/** It replays, and does not put all callers who name no tenant in one scope. */
async function expectGuarded(args, env) {
  const post = await expectReplay(args, env);
  expect((await post({ path: '/payments' })).status).toBe(500);
}

test.each([runs('fastify.mjs'), runs('hono.mjs'), runs('koa.mjs')])('%s replays', (file) =>
  expectGuarded([file]),
);

const STRICT = '--strict --skipLibCheck --types node --target es2022 --module nodenext'.split(' ');
STRICT.push('--experimentalDecorators', '--emitDecoratorMetadata');

test(`${runs('nest.ts')} compiles and replays`, async () => {
  await tool('tsc', [...STRICT, 'nest.ts'], project);
  await expectGuarded(['nest.js']);
});

test('every block of the README and the task pages compiles as strict TypeScript', async () => {
  const blocks = [...GUIDES, ...RECIPES, ...CONVENTIONS].flatMap(blocksOf);
  const files = new Set();
  for (const { name, code } of [...blocks, { name: 'provider.mjs', code: PROVIDER }]) {
    const file = `typed/${name.replace(/js$/, 'ts')}`;
    write(file, code, { flag: 'a' });
    files.add(file);
  }
  expect(await tool('tsc', [...STRICT, '--noEmit', ...files], project)).toBe('');
});

test("each entry's types fit its framework's", async () => {
  write('hosts.mts', fs.readFileSync(path.join(__dirname, 'consumers', 'hosts.mts')));
  expect(await tool('tsc', [...STRICT, '--noEmit', 'hosts.mts'], project)).toBe('');
});

test.each([
  ['fastify', 'idempotency', ''],
  ['nest', 'IDEMPOTENCY_STORE,Idempotency,IdempotencyModule,Idempotent', '@nestjs'],
  ['openapi', 'parameter,responses', ''],
  ['hono', 'idempotency', ''],
  ['koa', 'idempotency', ''],
  ['fetch', 'withIdempotency', ''],
])(
  'oncekey/%s loads by require and import, with no other framework',
  async (entry, names, framework) => {
    const program = `
    const required = require('oncekey/${entry}');
    const loaded = Object.keys(require.cache).join().match(/(?<=node_modules.)(@nestjs|fastify|hono|koa|express)\\b/g);
    import('oncekey/${entry}').then((imported) => {
      const names = Object.keys(required).filter((name) => imported[name] === required[name]);
      console.log(names + '|' + [...new Set(loaded)]);
    });`;
    expect(await node(['-e', program], project)).toBe(`${names}|${framework}`);
  },
);

describe(`a bundle: ${runs('esbuild.config.mjs')}`, () => {
  test('replays if oncekey is external', async () => {
    await node(['esbuild.config.mjs'], project);
    await expectReplay(['bundle.cjs']);
  });

  test('otherwise says which setting to add', async () => {
    await tool(
      'esbuild',
      ['hono.mjs', '--bundle', '--platform=node', '--outfile=whole.cjs'],
      project,
    );
    await expect(node(['whole.cjs'], project)).rejects.toThrow('"external" in esbuild');
  });
});

describe(`Next.js: ${runs('app/payments/route.js', 'next.config.mjs')}`, () => {
  const next = path.join(ROOT, 'node_modules', 'next', 'dist', 'bin', 'next');
  const env = { ...process.env, NEXT_TELEMETRY_DISABLED: '1', NODE_ENV: 'production' };

  /** A folder with the route. Turbopack follows links only within its root. */
  function appWith(name, config) {
    write(`${name}/app/payments/route.js`, read('app/payments/route.js'));
    write(
      `${name}/next.config.mjs`,
      `${config}; export default { ...config, turbopack: { root: '/' } };`,
    );
    return name;
  }

  test('replays from a production build', async () => {
    const folder = appWith('external', `import config from '../next.config.mjs'`);
    await node([next, 'build', folder], { ...project, env });
    await expectGuarded([next, 'start', folder, '--hostname', '127.0.0.1'], env);
  });

  test('without its setting, the build says which to add', async () => {
    const args = [next, 'build', appWith('bundled', 'const config = {}')];
    const { status, stderr } = await outcomeOf(process.execPath, args, { ...project, env });
    expect([status, stderr]).toEqual([1, expect.stringContaining('"serverExternalPackages"')]);
  });
});

describe(`a webhook: ${runs('webhook.mjs')}`, () => {
  const WEBHOOK_SECRET = 'whsec_real';

  function sendEvent(post, event, { secret = WEBHOOK_SECRET, path = '/webhook' } = {}) {
    const payload = JSON.stringify({ object: 'event', ...event });
    const signature = Stripe.webhooks.generateTestHeaderString({ payload, secret });
    const headers = { 'Stripe-Signature': signature };
    return post({ path, key: null, body: payload, headers });
  }

  async function deliver(...call) {
    const { status, isReplay } = await sendEvent(...call);
    return isReplay ? 'replay' : status;
  }

  test.each(['evt_1', 7001])('%p ships once, and a forgery does not use it up', async (id) => {
    const post = await launchServer(['webhook.mjs'], { WEBHOOK_SECRET });
    const seen = [
      await deliver(post, { id, attempt: 1 }, { secret: 'whsec_forged' }),
      await deliver(post, { id, attempt: 1 }),
      await deliver(post, { id, attempt: 2 }),
    ];
    expect(seen).toEqual([400, 204, 'replay']);
    await until(post.output);
    expect(post.output()).toBe(`shipping for ${id}\n`);
  });

  test('a duplicate in flight is to come again, a failure runs again, and nobody is sent 410', async () => {
    const handler = `app.post('/webhook', once, async (req, res) => {
      console.log('run');
      if (req.body.fails) throw new Error('declined');
      await new Promise((resolve) => process.once('SIGUSR2', resolve));
      res.send('x'.repeat(9 << 20));
    });`;
    write('slow-webhook.mjs', read('webhook.mjs').replace(/app.post\([^]*/, handler));
    const post = await launchServer(['slow-webhook.mjs'], { WEBHOOK_SECRET, NODE_ENV: 'test' });
    expect(await deliver(post, { id: 1, fails: true })).toBe(500);
    const first = sendEvent(post, { id: 1 });
    await until(() => post.output() === 'run\nrun\n');
    first.leave();
    expect(await deliver(post, { id: 1 })).toBe(503);
    post.output.signal('SIGUSR2');
    await until(async () => (await deliver(post, { id: 1 })) === 204);
    expect(post.output()).toBe('run\nrun\n');
  });

  test('its guard on a second path runs the same event there', async () => {
    const route = `app.post('/webhook/billing', once, (req, res) => res.sendStatus(200));`;
    write('two-webhooks.mjs', read('webhook.mjs') + route);
    const post = await launchServer(['two-webhooks.mjs'], { WEBHOOK_SECRET });
    const seen = [];
    for (const path of ['/webhook', '/webhook/billing', '/webhook/billing']) {
      seen.push(await deliver(post, { id: 'evt_1' }, { path }));
    }
    expect(seen).toEqual([204, 200, 'replay']);
  });
});

describe(`a queue on redis: ${runs('worker.mjs')}`, () => {
  async function openQueue(id) {
    const { place, client } = await open('ioredis');
    const queue = new Queue('charges', { connection: client });
    defer(() => queue.obliterate({ force: true }).then(() => queue.close()));
    const job = { name: 'charge', data: { id, tenant: place.name } };
    return {
      env: { REDIS_URL: `redis://127.0.0.1:${place.port}` },
      add: (count) => queue.addBulk(Array(count).fill(job)),
      async receiptsOf(count) {
        await until(async () => (await queue.getCompletedCount()) === count);
        return new Set((await queue.getCompleted()).map((it) => it.returnvalue.receipt));
      },
    };
  }

  test.each(['order-1', 7001])('eight jobs for %p charge once', async (id) => {
    const { env, add, receiptsOf } = await openQueue(id);
    await add(8);
    const output = launch(['worker.mjs'], env);
    expect([(await receiptsOf(8)).size, output()]).toEqual([1, `charging ${id}\n`]);
  });

  test('a job that blocks its event loop for 7 s charges once', async () => {
    write(
      'block.cjs',
      `console.log = (line) => {
        require('node:fs').writeSync(1, line);
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 7000);
      };`,
    );
    const { env, add, receiptsOf } = await openQueue('order-1');
    await add(1);
    const blocked = launch(['--require', './block.cjs', 'worker.mjs'], env);
    await until(blocked);
    const other = launch(['worker.mjs'], env);
    // The blocked worker may take one job from the queue before it stops reading.
    await add(2);
    expect([(await receiptsOf(3)).size, blocked(), other()]).toEqual([1, 'charging order-1', '']);
  });
});

describe(`clients: ${runs('with-fetch.mjs')}, and those of the examples`, () => {
  const CLIENTS = ['fetch', 'got', 'ky'];

  beforeAll(() => {
    for (const file of ['with-got.mjs', 'with-ky.mjs']) {
      write(file, read(`node_modules/oncekey/examples/clients/${file}`));
    }
  });

  /** Gives the JSON that the client's `post` resolves with, or `"failed"`. */
  async function pay(client, port, setUp = '') {
    const program = `import { post } from './with-${client}.mjs';
      ${setUp}
      const answer = post('http://127.0.0.1:${port}/payments', { client: '${client}' });
      console.log(JSON.stringify(await answer.catch(() => 'failed')));`;
    const options = { ...project, timeout: 150_000 };
    return JSON.parse(await node(['--input-type=module', '-e', program], options));
  }

  /** A server that gives `status` and `headers` once, and then 201. */
  async function refusingOnce(status, headers) {
    const arrivals = [];
    const { port } = await serve(
      app((_req, res) => {
        if (arrivals.push(performance.now()) === 1) res.status(status).set(headers).json({});
        else res.status(201).json({ paid: true });
      }),
    );
    return { port, arrivals };
  }

  describe.each(CLIENTS)('%s', (client) => {
    test('retries through a lost connection and a 409', async () => {
      const store = createIdempotencyStore({
        onEvent: ({ type }) => type.endsWith('conflict') && answer(),
      });
      let answer;
      const handler = jest.fn((req, res) => {
        req.socket.destroy();
        answer = () => res.status(201).json({ paid: true });
      });
      const { port } = await serve(app(httpIdempotency(store), handler));
      expect(await pay(client, port)).toEqual({ paid: true });
      expect(handler).toHaveBeenCalledTimes(1);
    });

    test('waits as long as Retry-After says', async () => {
      const { port, arrivals } = await refusingOnce(409, { 'Retry-After': 2 });
      expect(await pay(client, port)).toEqual({ paid: true });
      expect(arrivals[1] - arrivals[0]).toBeGreaterThan(1900);
    });

    test('gives up at its deadline', async () => {
      const busy = jest.fn((_req, res) => res.status(409).set('Retry-After', 1).json({}));
      const { port } = await serve(app(busy));
      const hurry = `const timeout = AbortSignal.timeout.bind(AbortSignal);
        AbortSignal.timeout = (ms) => timeout(ms / 60);`;
      expect(await pay(client, port, hurry)).toBe('failed');
      expect(busy.mock.calls.length).toBeGreaterThan(1);
    });

    test.each([
      [409, {}],
      [422, {}],
      [500, { 'Idempotency-Replayed': 'true' }],
    ])('stops at a %i with %j', async (status, headers) => {
      const { port, arrivals } = await refusingOnce(status, headers);
      expect([await pay(client, port), arrivals.length]).toEqual(['failed', 1]);
    });
  });

  test('each outlasts a killed server, under the default lease', async () => {
    write(
      'doomed.mjs',
      `import express from 'express';
      import { SqliteAdapter, createIdempotencyStore, httpIdempotency } from 'oncekey';
      const adapter = new SqliteAdapter({ path: 'doomed.db', secret: '${SECRET}' });
      const once = httpIdempotency(createIdempotencyStore({ adapter }));
      express()
        .post('/payments', express.json(), once, async (req, res) => {
          console.log(req.body.client);
          if (!req.idempotency.recovered) await new Promise(() => {});
          res.status(201).json({ recovered: req.body.client });
        })
        .listen(process.env.PORT, '127.0.0.1');`,
    );
    const runsOn = (server) => server.output().split('\n').filter(Boolean).sort();
    const killed = await launchServer(['doomed.mjs']);
    const answers = Promise.all(CLIENTS.map((client) => pay(client, killed.port)));
    await until(() => runsOn(killed).length === CLIENTS.length);
    await killed.output.stop('SIGKILL');
    const restarted = await launchServer(['doomed.mjs'], { PORT: killed.port });
    expect(await answers).toEqual(CLIENTS.map((recovered) => ({ recovered })));
    expect(runsOn(restarted)).toEqual(CLIENTS);
  });
});
