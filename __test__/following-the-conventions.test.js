'use strict';

// The recipes for an app's own conventions, GraphQL, tRPC and queues, with the packed tarball.

const fs = require('node:fs');
const { until } = require('./support');
const { node, tool } = require('./support/commands');
const { CONVENTIONS, projectOf } = require('./support/docs');
const { outcomes } = require('./support/http');

jest.setTimeout(180_000);

const { launchServer, project, read, runs, write } = projectOf(
  CONVENTIONS,
  '@apollo @nestjs @trpc express graphql graphql-yoga rxjs'.split(' '),
);

/** Each says that it ran, fails at first for 13, and for 7 waits for a signal. */
const WORK = `const failed = new Set();
  async function work(id, amount) {
    console.log('ran ' + id);
    if (amount === 13 && !failed.has(id)) throw (failed.add(id), new Error('declined'));
    if (amount === 7) await new Promise((resolve) => process.once('SIGUSR2', resolve));
    return { id: crypto.randomUUID(), amount };
  }`;

beforeAll(async () => {
  write(
    'payments.mts',
    read('payments.mts').replace(
      /export const charge.*/,
      `${WORK} export const charge = (it) => work(it.idempotencyKey, it.amount);`,
    ),
  );
  write(
    'warehouse.mts',
    `${WORK} export const ship = ({ id, amount }) => id === 'lost' ? new Map([[1, console.log('ran lost')]]) : work(id, amount);`,
  );
  const files = fs.readdirSync(project.cwd).filter((name) => name.endsWith('.mts'));
  const flags =
    '--noCheck --noResolve --target es2022 --module nodenext --experimentalDecorators --emitDecoratorMetadata';
  await tool('tsc', [...flags.split(' '), ...files], project);
});

const ran = (output) => output.match(/(?<=^ran ).*/gm) ?? [];

test(`${runs('api.mjs')} skips, frees, shapes and describes`, async () => {
  const post = await launchServer(['api.mjs']);
  const [pay, wrong, dry] = [
    { path: '/payments' },
    { path: '/payments', json: {} },
    { path: '/payments?dryRun=true' },
  ];
  expect(await outcomes(post, [dry, dry, wrong, pay, pay])).toEqual([200, 200, 200, 200, 'replay']);
  expect(await post(wrong)).toMatchObject({
    status: 422,
    text: '{"ok":false,"error":"IDEMPOTENCY_KEY_MISMATCH"}',
  });
  expect((await post({ method: 'GET', path: '/openapi.json', body: null })).text).toContain(
    'Idempotency-Key',
  );
});

/** Each makes one request of several payments, and reads from its answer an id or an error for each. */
const GRAPHQL = {
  request: (payments) => ({
    path: '/graphql',
    json: {
      query: `mutation { ${payments.map(([key, amount], at) => `p${at}: pay(idempotencyKey: "${key}", amount: ${amount}) { id }`).join(' ')} }`,
    },
  }),
  read: ({ data, errors }) =>
    Object.entries(data).map(
      ([name, it]) => it?.id ?? errors.find(({ path }) => path[0] === name).extensions.code,
    ),
};
const TRPC = {
  request: (payments) => ({
    path: `/${payments.map(() => 'pay')}?batch=1`,
    json: { ...payments.map(([idempotencyKey, amount]) => ({ idempotencyKey, amount })) },
  }),
  read: (all) =>
    all.map(
      ({ result, error }) =>
        result?.data.id ?? (error.data.httpStatus < 500 ? error.message : error.data.code),
    ),
};

describe.each([
  [runs('apollo.mts'), GRAPHQL],
  [runs('yoga.mts'), GRAPHQL],
  [runs('trpc.mts'), TRPC],
])(`%s, with ${runs('payments.mts', 'schema.mts')}`, (file, protocol) => {
  test('each mutation runs once, through a duplicate, a failure and a client that leaves', async () => {
    const post = await launchServer([file.replace('mts', 'mjs')]);
    const send = (payments, tenant = 'acme') =>
      post({ ...protocol.request(payments), key: null, headers: { 'X-Tenant': tenant } });
    const pay = async (...call) => protocol.read(JSON.parse((await send(...call)).text));
    const id = expect.stringMatching(/^[\w-]{36}$/);

    const batch = [
      ['a', 1],
      ['b', 13],
    ];
    const first = await pay(batch);
    expect([first, await pay(batch)]).toEqual([
      [id, 'INTERNAL_SERVER_ERROR'],
      [first[0], id],
    ]);
    expect([await pay([['a', 2]]), await pay([['a', 2]], 'other')]).toEqual([
      ['IDEMPOTENCY_KEY_MISMATCH'],
      [id],
    ]);

    const leaving = send([['c', 7]]);
    await until(() => ran(post.output()).includes('c'));
    leaving.leave();
    expect(await pay([['c', 7]])).toEqual(['IDEMPOTENCY_IN_FLIGHT']);
    post.output.signal('SIGUSR2');
    await until(async () => (await pay([['c', 7]]))[0].length === 36);
    expect(ran(post.output()).sort()).toEqual([...'aabbc']);
  });
});

test(`${runs('resolver.mts')} replays a date, in a schema that Nest makes`, async () => {
  write(
    'nest-app.mjs',
    `import { ApolloDriver } from '@nestjs/apollo';
    import { Module } from '@nestjs/common';
    import { NestFactory } from '@nestjs/core';
    import { GraphQLModule } from '@nestjs/graphql';
    import { IdempotencyModule } from 'oncekey/nest';
    import { store } from './payments.mjs';
    import { PaymentsResolver } from './resolver.mjs';
    class App {}
    const imports = [
      IdempotencyModule.forRoot({ store, scope: false }),
      GraphQLModule.forRoot({ driver: ApolloDriver, autoSchemaFile: true }),
    ];
    Module({ imports, providers: [PaymentsResolver] })(App);
    await (await NestFactory.create(App)).listen(process.env.PORT, '127.0.0.1');`,
  );
  const post = await launchServer(['nest-app.mjs']);
  const request = {
    path: '/graphql',
    json: { query: 'mutation { pay(idempotencyKey: "a") }' },
    headers: { 'X-Tenant': 'acme' },
  };
  const { text } = await post(request);
  expect([text, (await post(request)).text]).toEqual([
    expect.stringMatching(/"pay":"20.*Z"/),
    text,
  ]);
});

describe(`messages, with ${runs('shipping.mts', 'warehouse.mts')}`, () => {
  const output = (program) => node(['--input-type=module', '-e', program], project);
  const orders = [
    ['a', 1],
    ['b', 13],
    ['a', 1],
    ['lost', 1],
  ].map(([id, amount]) => JSON.stringify({ id, amount, tenant: 'acme' }));

  test(`${runs('sqs.mts')} reports only what failed, and repeats nothing else`, async () => {
    const printed = await output(`import { handler } from './sqs.mjs';
      const Records = ${JSON.stringify([...orders, 'not JSON'])}.map((body, messageId) => ({ body, messageId }));
      for (const _ of [1, 2]) console.log('failed', (await handler({ Records })).batchItemFailures.map((it) => it.itemIdentifier).join());`);
    expect([ran(printed), printed.match(/failed.*/g)]).toEqual([
      ['a', 'b', 'lost', 'b'],
      ['failed 1,4', 'failed 4'],
    ]);
  });

  test(`${runs('kafka.mts')} takes a partition again from its start, and waits for a consumer that left`, async () => {
    const printed = await output(`import { eachMessage } from './kafka.mjs';
      const take = (text) => eachMessage({ message: { value: Buffer.from(text) } });
      const consume = async () => { for (const text of ${JSON.stringify(orders)}) await take(text); };
      await consume().catch(consume).then(consume);
      const slow = '{"id":"c","amount":7,"tenant":"acme"}';
      setTimeout(() => process.emit('SIGUSR2'), 50);
      await Promise.all([take(slow), take(slow)]);`);
    expect(ran(printed)).toEqual(['a', 'b', 'b', 'lost', 'c']);
  });
});
