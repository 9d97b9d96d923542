'use strict';

const { Readable } = require('node:stream');
const express = require('express');
const { createIdempotencyStore, httpIdempotency, idempotencyKey } = require('../..');
const { never, refused } = require('../support');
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

  class Signed {
    constructor(n) {
      this.n = n;
    }
    get negated() {
      return new Signed(-this.n);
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
    'getter that makes more of its class': (n) => new Signed(n),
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
    test('in a body that was sent empty fails nothing', async () => {
      const post = await route(() => ({ helper: make(0) }));
      expect(await outcomes(post, [{ json: {} }, { json: {} }])).toEqual([201, 'replay']);
    });

    test('anywhere else fails the request, unless rawBody was kept', async () => {
      for (const makeBody of [make, (n) => ({ value: make(n) }), (n) => ({ a: 1, b: [make(n)] })]) {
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

  test("is refused as a ref's fingerprint if it cannot be compared", async () => {
    const store = createIdempotencyStore();
    for (const fingerprint of [
      { n: 1, ids: new Set([1]) },
      new Token(1),
      { n: 1, by: new Token(1) },
    ]) {
      await refused(store.execute({ key: 'k', fingerprint }, never), 'INVALID_ARGUMENT');
    }
  });

  describe.each([Money, Price])('with a getter, as %p has,', (Type) => {
    const ref = (n) => ({ key: 'k', fingerprint: { order: 1, total: new Type(n) } });

    test("counts in a ref's fingerprint", async () => {
      const store = createIdempotencyStore();
      await store.execute(ref(1), () => 'paid');
      expect((await store.execute(ref(1), never)).value).toBe('paid');
      await refused(store.execute(ref(2), never), 'KEY_MISMATCH');
    });

    test('counts in a key that is completed by hand', async () => {
      const store = createIdempotencyStore();
      const { token } = await store.reserve(ref(1));
      expect(await store.complete({ key: 'k' }, token, 'paid')).toBe(true);
      expect((await store.reserve(ref(1))).value).toBe('paid');
      await refused(store.reserve(ref(2)), 'KEY_MISMATCH');
    });

    test('counts in what bodyFingerprint gives', async () => {
      const bodyFingerprint = (req) => ref(req.body.n).fingerprint;
      const once = httpIdempotency(createIdempotencyStore(), { bodyFingerprint });
      const post = await serve(app(express.json(), once, counter()));
      expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
    });
  });

  test.each(['Set', 'private field'])('counts on a get/set/delete store: %s', async (name) => {
    const make = changing((req) => (req.body = { value: MAKERS[name](req.body.n) }));
    const once = idempotencyKey({ store: new Map(), scope: () => 'acme' });
    const post = await serve(app(express.json(), make, once, counter()));
    expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
  });

  test.each([
    ['another class', (body) => Object.assign(new (class Renamed {})(), body)],
    ['a plain object', (body) => body],
  ])('replays after a deploy that makes its class %s', async (_what, after) => {
    let make = (body) => Object.assign(new (class Order {})(), body);
    const change = changing((req) => (req.body = make(req.body)));
    const post = await serve(app(express.json(), change, guard(), counter()));
    await post(requests[0]);
    make = after;
    expect(await outcomes(post, requests)).toEqual(['replay', 'replay', 422]);
  });

  test('a JSON string is not the object that it spells', async () => {
    const post = await serve(app(express.json({ strict: false }), guard(), counter()));
    const bodies = [{ json: { a: 1 } }, { json: '{"a":1}' }];
    expect(await outcomes(post, bodies)).toEqual([201, 422]);
  });
});
