'use strict';

const tenant = require('tenant-idempotency');
const { PostgresAdapter, RedisAdapter, httpIdempotency } = require('../..');
const { SECRET, never, open, refused } = require('../support');
const { app, serve } = require('../support/http');

describe.each(['ioredis', 'postgres'])('switching from tenant-idempotency on %s', (kind) => {
  /** Both packages, with their default key prefix and table. */
  async function both(options, extend = (Adapter) => Adapter) {
    const { client, place } = await open(kind);
    if (kind === 'postgres') await client.query(tenant.PostgresAdapter.schemaSql());
    const name = kind === 'postgres' ? 'PostgresAdapter' : 'RedisAdapter';
    const old = tenant.createIdempotencyStore({ adapter: new tenant[name](client) });
    const adapter = new (extend({ PostgresAdapter, RedisAdapter }[name]))(client);
    return { old, scope: `é:${place.name}`, ...(await open(place, { adapter, ...options })) };
  }

  test('its results replay for any request, before and after resealing', async () => {
    const { old, store, scope } = await both({ secret: SECRET });
    const values = [{ id: 1 }, 'text', null, 0];
    for (const value of values)
      await old.execute({ scope, key: `${value}` }, () => value, { n: 1 });
    for (const _round of ['before', 'after']) {
      for (const value of values) {
        const replay = await store.execute({ scope, key: `${value}`, fingerprint: 'any' }, never);
        expect(replay).toEqual({ value, cached: true, metadata: { n: 1 } });
      }
      expect((await store.reseal()).reason).toBeNull();
    }
  });

  test('its reservations block until it completes them', async () => {
    const { old, store, scope } = await both();
    const ref = { scope, key: 'k' };
    const { token } = await old.reserve(ref);
    await refused(store.execute(ref, never), 'IN_FLIGHT');
    expect(await store.forget(ref)).toBe(false);
    await old.complete(ref, token, 1);
    expect((await store.execute(ref, never)).value).toBe(1);
  });

  const subclass = (Adapter) =>
    class extends Adapter {
      reserve(...args) {
        return super.reserve(...args);
      }
    };

  test.each([
    ['abc', '', undefined],
    ['"abc"', '', undefined],
    ['"abc"', ' through a subclass', subclass],
  ])("its middleware's answer to the key %s replays%s", async (key, _how, extend) => {
    const { old, store, scope } = await both({}, extend);
    const pay = (_req, res) => res.status(201).json({ id: 1 });
    const before = await serve(app(tenant.httpIdempotency(old, { scope: () => scope }), pay));
    await before({ key });
    while ((await old.reserve({ scope, key })).outcome !== 'completed');
    const after = await serve(app(httpIdempotency(store, { scope: () => scope }), never));
    expect(await after({ key })).toMatchObject({ status: 201, text: '{"id":1}', isReplay: true });
  });
});
