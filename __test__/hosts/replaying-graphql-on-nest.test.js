'use strict';

const { classOf } = require('../support/hosts/decorators');
const nest = require('@nestjs/common');
const graphql = require('@nestjs/graphql');
const rx = require('rxjs');
const { Idempotent } = require('oncekey/nest');
const { never } = require('../support');
const { KINDS, startResolver } = require('../support/hosts/nest-calls');

describe('GraphQL', () => {
  const { key } = KINDS['a mutation'];
  const resolverOf = (methods) => classOf(methods, [graphql.Resolver(), Idempotent({ key })]);
  const mutation = (name, handler) => ({ decorators: [graphql.Mutation(name)], handler });

  test('queries are untouched, and each mutation of a request has its own outcome', async () => {
    let runs = 0;
    const read = { decorators: [graphql.Query('read')], handler: () => ++runs };
    const ask = await startResolver(
      resolverOf({
        read,
        pay: mutation('pay', () => ({ run: ++runs })),
        refund: mutation('refund', never),
      }),
    );
    const dataOf = async (query) => JSON.parse((await ask(query)).text).data;
    const both = 'mutation { pay(id: "a") { run } refund(id: "b") { run } }';
    const data = { pay: { run: 1 }, refund: null };
    expect([
      await dataOf(both),
      await dataOf(both),
      await dataOf('{ read }'),
      await dataOf('{ read }'),
    ]).toEqual([data, data, { read: 2 }, { read: 3 }]);
  });

  class Payment {
    run = 1;
    get label() {
      return `#${this.run}`;
    }
  }

  test.each([
    ['no list', () => ({ length: 0 })],
    ['no value', () => rx.EMPTY],
  ])(
    'the error of a mutation that gives %s does not replay as a success',
    async (_what, handler) => {
      const ask = await startResolver(resolverOf({ attempt: mutation('attempt', handler) }));
      const query = 'mutation { attempt(id: "a") { __typename } }';
      expect((await ask(query)).text).toContain('"errors"');
      expect((await ask(query)).text).toContain('RESULT_UNAVAILABLE');
    },
  );

  test("a getter that only a field's resolver reads fails on a replay, and is not undefined", async () => {
    class Owned {
      run = 1;
      get owner() {
        return 'ann';
      }
    }
    const ask = await startResolver(resolverOf({ pay: mutation('pay', () => new Owned()) }), {
      resolvers: { Payment: { label: ({ owner }) => `of ${owner}` } },
    });
    const pay = async () => JSON.parse((await ask('mutation { pay(id: "a") { run label } }')).text);
    expect([await pay(), await pay()]).toMatchObject([
      { data: { pay: { run: 1, label: 'of ann' } } },
      {
        data: { pay: { run: 1, label: null } },
        errors: [{ message: expect.stringContaining('"owner"') }],
      },
    ]);
  });

  test('a resolver that is also a controller has its mutations guarded', async () => {
    const handler = jest.fn(() => ({ run: 1 }));
    const methods = { pay: mutation('pay', handler), post: { decorators: [nest.Post()], handler } };
    const both = classOf(methods, [graphql.Resolver(), nest.Controller(), Idempotent({ key })]);
    const ask = await startResolver(both, { controllers: [both] });
    for (const _ of [1, 2]) await ask('mutation { pay(id: "a") { run } }');
    expect(handler).toHaveBeenCalledTimes(1);
  });

  test.each([
    [
      'getters, and a union',
      () => [new Payment(), { reason: 'no' }],
      (it) => ('run' in it ? 'Payment' : 'Decline'),
      true,
    ],
    [
      'a union that asks for a class',
      () => [new Payment()],
      (it) => (it instanceof Payment ? 'Payment' : 'Decline'),
      false,
    ],
    ['an iterator for a list', () => [new Payment()].values(), () => 'Payment', false],
    [
      'a getter that rejects',
      () => [
        Object.defineProperty(new Payment(), 'secret', {
          get: () => Promise.reject(new Error('lazy')),
        }),
      ],
      () => 'Payment',
      false,
    ],
    ['a field that is a promise', () => [{ label: Promise.resolve('a') }], () => 'Payment', false],
  ])(
    'a result with %s replays as it was, or is unavailable',
    async (_what, handler, __resolveType, isReplayed) => {
      const ask = await startResolver(resolverOf({ attempt: mutation('attempt', handler) }), {
        resolvers: { Outcome: { __resolveType } },
      });
      const query = 'mutation { attempt(id: "a") { __typename ... on Payment { label } } }';
      const [first, second] = [(await ask(query)).text, (await ask(query)).text];
      expect(first).toContain('"label"');
      expect(second).toEqual(isReplayed ? first : expect.stringContaining('RESULT_UNAVAILABLE'));
    },
  );
});
