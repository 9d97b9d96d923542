'use strict';

const { Readable } = require('node:stream');
const express = require('express');
const { createIdempotencyStore, httpIdempotency } = require('../..');
const { never, refused, warnings } = require('../support');
const { app, counter, outcomes, serve } = require('../support/http');

const keepRaw = { verify: (req, _res, bytes) => void (req.rawBody = bytes) };
const guard = () => httpIdempotency(createIdempotencyStore());
const changing = (change) => (req, _res, next) => next(void change(req));

describe('a value that a middleware has made', () => {
  class Money {
    #cents;
    constructor(cents) {
      this.#cents = cents;
    }
    get cents() {
      return this.#cents;
    }
  }

  const amounts = new WeakMap();
  const __classPrivateFieldGet = (instance, fields) => fields.get(instance);

  class Price {
    currency = 'EUR';
    constructor(amount) {
      amounts.set(this, amount);
    }
    get amount() {
      return __classPrivateFieldGet(this, amounts);
    }
  }

  class Card {
    constructor(number) {
      this.number = number;
    }
    toJSON() {
      return '****';
    }
  }

  class Token {
    #value;
    constructor(value) {
      this.#value = value;
    }
    reveal() {
      return this.#value;
    }
  }

  function cycle(n) {
    const node = { n };
    return Object.assign(node, { self: node });
  }

  const MAKERS = {
    Set: (n) => new Set([n]),
    'order of a Set': (n) => new Set([n, 3 - n]),
    Map: (n) => new Map([['a', { deep: new Set([n]) }]]),
    'Set or array': (n) => (n === 1 ? new Set([1]) : ['new Set', {}, 1]),
    BigInt: (n) => 2n ** 64n + BigInt(n),
    'NaN or null': (n) => (n === 1 ? NaN : null),
    'signed Infinity': (n) => (n === 1 ? Infinity : -Infinity),
    'undefined or null in a list': (n) => [n === 1 ? undefined : null],
    Date: (n) => new Date(n),
    'invalid Date or null': (n) => (n === 1 ? new Date(NaN) : null),
    RegExp: (n) => new RegExp(`a{${n}}`),
    Error: (n) => new Error(`${n}`),
    ArrayBuffer: (n) => Uint8Array.of(n).buffer,
    URLSearchParams: (n) => new URLSearchParams({ n }),
    Blob: (n) => new Blob([`${n}`]),
    'private field': (n) => new Money(n),
    'member that toJSON masks': (n) => new Card(n),
    'inherited member': (n) => Object.create({ n }),
    'member under a symbol': (n) => Object.assign(new (class {})(), { [Symbol('n')]: n }),
    'symbol beside a name': (n) => Object.assign(new (class {})(), { a: 1, [Symbol('n')]: n }),
    'symbol in a plain object': (n) => ({ a: 1, [Symbol('gt')]: n }),
    'private field that a compiler has moved to a WeakMap': (n) => new Price(n),
    cycle,
  };

  const route = (make, options) =>
    serve(
      app(
        express.json(options),
        changing((req) => (req.body = make(req.body.n))),
        guard(),
        counter(),
      ),
    );
  const requests = [1, 1, 2].map((n) => ({ json: { n } }));

  test.each(Object.keys(MAKERS))('counts: %s', async (name) => {
    const post = await route((n) => ({ value: MAKERS[name](n) }));
    expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
  });

  test.each(['Set', 'Map', 'URLSearchParams', 'private field'])(
    'counts as the whole body: %s',
    async (name) => {
      const post = await route(MAKERS[name]);
      expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
    },
  );

  describe.each([
    ['a class that shows nothing', (n) => new Token(n)],
    ['a promise', (n) => Promise.resolve(n)],
    ['an iterator', (n) => [n].values()],
    ['a stream', (n) => Readable.from([n])],
  ])('%s', (_what, make) => {
    test('beside other members warns once, and those are compared', async () => {
      const codes = warnings();
      const post = await route((n) => ({ n, helper: make(0) }));
      expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
      expect(codes()).toEqual(['IDEMPOTENCY_NOT_COMPARED']);
    });

    test('in a body that was sent empty fails nothing', async () => {
      const post = await route(() => ({ helper: make(0) }));
      expect(await outcomes(post, [{ json: {} }, { json: {} }])).toEqual([201, 'replay']);
    });

    test('in place of the whole body fails the request, unless rawBody was kept', async () => {
      for (const makeBody of [make, (n) => ({ value: make(n) })]) {
        const answer = await (await route(makeBody))(requests[0]);
        expect([answer.status, answer.text]).toEqual([500, expect.stringContaining('cannot be')]);
        expect(await outcomes(await route(makeBody, keepRaw), requests)).toEqual([
          201,
          'replay',
          422,
        ]);
      }
    });
  });

  test("is refused as a ref's fingerprint if JSON would empty it", async () => {
    const store = createIdempotencyStore();
    for (const fingerprint of [{ n: 1, ids: new Set([1]) }, new Money(1), [new Money(1)]]) {
      await refused(store.execute({ key: 'k', fingerprint }, never), 'INVALID_ARGUMENT');
    }
  });

  test("with only private fields, beside other members of a ref's fingerprint, warns once", async () => {
    const [store, codes] = [createIdempotencyStore(), warnings()];
    const ref = (n) => ({ key: 'k', fingerprint: { n, helper: new Token(0) } });
    await store.execute(ref(1), () => 'paid');
    expect(await store.execute(ref(1), never)).toMatchObject({ value: 'paid', cached: true });
    await refused(store.execute(ref(2), never), 'KEY_MISMATCH');
    expect(codes()).toEqual(['IDEMPOTENCY_NOT_COMPARED']);
  });

  test('a JSON string is not the object that it spells', async () => {
    const post = await serve(app(express.json({ strict: false }), guard(), counter()));
    const bodies = [{ json: { a: 1 } }, { json: '{"a":1}' }];
    expect(await outcomes(post, bodies)).toEqual([201, 422]);
  });
});
