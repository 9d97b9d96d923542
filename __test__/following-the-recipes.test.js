'use strict';

// The programs in the docs, as they stand there, with the packed tarball.

const fs = require('node:fs');
const path = require('node:path');
const { Queue } = require('bullmq');
const Stripe = require('stripe');
const { createIdempotencyStore, httpIdempotency } = require('..');
const { defer, open, until } = require('./support');
const { ROOT, node, outcomeOf, tool } = require('./support/commands');
const { RECIPES, projectOf } = require('./support/docs');
const { app, serve } = require('./support/http');

jest.setTimeout(180_000);

const NEIGHBOURS = (
  '@hono @koa @nestjs @types bullmq esbuild express fastify got hono ioredis koa ky next react ' +
  'react-dom reflect-metadata rxjs stripe'
).split(' ');

const { expectReplay, launch, launchServer, project, write } = projectOf(RECIPES, NEIGHBOURS);

test.each(['fastify.mjs', 'hono.mjs', 'koa.mjs'])('%s replays', (file) => expectReplay([file]));

const STRICT = '--strict --skipLibCheck --types node --target es2022 --module nodenext'.split(' ');
STRICT.push('--experimentalDecorators', '--emitDecoratorMetadata');

test('nest.ts compiles and replays', async () => {
  await tool('tsc', [...STRICT, 'nest.ts'], project);
  await expectReplay(['nest.js']);
});

test("each entry's types fit its framework's", async () => {
  write('hosts.mts', fs.readFileSync(path.join(__dirname, 'consumers', 'hosts.mts')));
  expect(await tool('tsc', [...STRICT, '--noEmit', 'hosts.mts'], project)).toBe('');
});

test.each([
  ['fastify', 'idempotency', ''],
  ['nest', 'IdempotencyModule,Idempotent', '@nestjs'],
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

describe('a bundle', () => {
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

describe('Next.js', () => {
  const next = path.join(ROOT, 'node_modules', 'next', 'dist', 'bin', 'next');
  const env = { ...process.env, NEXT_TELEMETRY_DISABLED: '1', NODE_ENV: 'production' };

  /** A folder with the route. Turbopack follows links only within its root. */
  function appWith(name, config) {
    write(
      `${name}/app/payments/route.js`,
      fs.readFileSync(path.join(project.cwd, 'app/payments/route.js')),
    );
    write(
      `${name}/next.config.mjs`,
      `${config}; export default { ...config, turbopack: { root: '/' } };`,
    );
    return name;
  }

  test('replays from a production build', async () => {
    const folder = appWith('external', `import config from '../next.config.mjs'`);
    await node([next, 'build', folder], { ...project, env });
    await expectReplay([next, 'start', folder, '--hostname', '127.0.0.1'], env);
  });

  test('without its setting, the build says which to add', async () => {
    const args = [next, 'build', appWith('bundled', 'const config = {}')];
    const { status, stderr } = await outcomeOf(process.execPath, args, { ...project, env });
    expect([status, stderr]).toEqual([1, expect.stringContaining('"serverExternalPackages"')]);
  });
});

test('the webhook ships once, and a forged event uses up no id', async () => {
  const post = await launchServer(['webhook.mjs'], { WEBHOOK_SECRET: 'whsec_real' });
  async function deliver(secret, attempt) {
    const payload = JSON.stringify({ id: 'evt_1', object: 'event', attempt });
    const headers = {
      'Stripe-Signature': Stripe.webhooks.generateTestHeaderString({ payload, secret }),
    };
    const { status, isReplay } = await post({
      path: '/webhook',
      key: null,
      body: payload,
      headers,
    });
    return isReplay ? 'replay' : status;
  }
  const seen = [
    await deliver('whsec_forged', 1),
    await deliver('whsec_real', 1),
    await deliver('whsec_real', 2),
  ];
  expect(seen).toEqual([400, 204, 'replay']);
  await until(post.output);
  expect(post.output()).toBe('shipping for evt_1\n');
});

test('the worker charges once for eight jobs, on redis', async () => {
  const { place, client } = await open('ioredis');
  const queue = new Queue('charges', { connection: client });
  defer(() => queue.obliterate({ force: true }).then(() => queue.close()));
  const data = { id: 'order-1', tenant: place.name };
  await queue.addBulk(Array(8).fill({ name: 'charge', data }));
  const output = launch(['worker.mjs'], { REDIS_URL: `redis://127.0.0.1:${place.port}` });
  await until(async () => (output(), (await queue.getCompletedCount()) === 8));
  const receipts = (await queue.getCompleted()).map((job) => job.returnvalue.receipt);
  expect([new Set(receipts).size, output()]).toEqual([1, 'charging order-1\n']);
});

test.each(['fetch', 'got', 'ky'])(
  '%s retries through a lost connection and a 409',
  async (client) => {
    const store = createIdempotencyStore({
      onEvent: ({ type }) => type.endsWith('conflict') && answer(),
    });
    let answer;
    const handler = jest.fn((req, res) => {
      req.socket.destroy();
      answer = () => res.status(201).json({ paid: true });
    });
    const { port } = await serve(app(httpIdempotency(store), handler));
    const program = `import { post } from './with-${client}.mjs';
    console.log(JSON.stringify(await post('http://127.0.0.1:${port}/payments', { amount: 42 })));`;
    expect(await node(['--input-type=module', '-e', program], project)).toBe('{"paid":true}');
    expect(handler).toHaveBeenCalledTimes(1);
  },
);
