'use strict';

// oncekey's own connections: how many there are, when they end, and when one cannot be had.

const { once } = require('node:events');
const net = require('node:net');
const { defer, never, newPlace, open, refused, times, until, untilState } = require('../support');
const { openPlace, sqlOf } = require('../support/backends');
const { outcomeOf } = require('../support/commands');
const { RENEWED, keysOf, openOnPool, relayTo, runAll } = require('../support/remote');
const { startHandlers, untilRenewedPastLease, useUp, valuesOf } = require('../support/remote');
const { HOST } = require('../support/servers');

const sized = (kind, size) => (kind === 'mysql' ? { connectionLimit: size } : { max: size });

/** A place behind a relay that counts its connections. */
async function relayed(kind) {
  const { store: other, place, client } = await open(kind);
  const relay = await relayTo(place.port);
  return { other, client, relay, place: { ...place, port: relay.port } };
}

describe.each(['postgres', 'pgbouncer', 'mysql'])('on %s', (kind) => {
  test('keys run and leases are renewed while the app has every connection', async () => {
    const { store: other, place } = await open(kind);
    const { store, pool } = await openOnPool(place, sized(kind, 2), RENEWED);
    await useUp(pool);
    const { finish } = await startHandlers(store, keysOf(12));
    await untilRenewedPastLease(other, { key: 'key-0' });
    expect(valuesOf(await finish())).toEqual(keysOf(12));
  });

  test.each([
    [undefined, 4],
    [1, 1],
  ])('with maxConnections %s, it has at most %i open', async (maxConnections, most) => {
    const { place, relay } = await relayed(kind);
    const { pool, Adapter } = sqlOf(place);
    defer(() => pool.end());
    const adapter = new Adapter(pool, { table: place.name, maxConnections });
    const { store } = await open(place, { adapter, storeTimeoutMs: 30_000 });
    const caller = async (at) => {
      for (let call = 0; call < 10; call++) await runAll(store, [`${at}-${call}`]);
    };
    await Promise.all(times(100, caller));
    await until(() => relay.openClients <= most);
    expect(relay.openClients).toBeGreaterThan(0);
  });
});

describe.each(['postgres', 'mysql'])('on %s', (kind) => {
  test('a first connection that hangs costs no lease', async () => {
    const { store: other, place } = await open(kind);
    let accepted = 0;
    const proxy = net.createServer((socket) => {
      defer(() => socket.destroy());
      socket.on('error', () => {});
      if (accepted++ === 0) return;
      socket.pipe(net.connect(place.port, HOST).on('error', () => {})).pipe(socket);
    });
    await once(proxy.listen(0, HOST), 'listening');
    defer(() => void proxy.close());
    const { port } = proxy.address();
    const { store } = await openOnPool({ ...place, port }, {}, RENEWED);
    const { finish } = await startHandlers(store, ['k']);
    await untilRenewedPastLease(other, { key: 'k' });
    expect(valuesOf(await finish())).toEqual(['k']);
  });

  async function openWithLimit(limit) {
    const { place, client } = await open(kind);
    const user = place.name.slice(0, 20);
    const room = kind === 'mysql' ? 'WITH MAX_USER_CONNECTIONS' : 'CONNECTION LIMIT';
    await client.query(`CREATE USER ${user} ${room} ${limit}`);
    await client.query(`GRANT ALL ON ${place.name} TO ${user}`);
    const opened = await openOnPool(place, { ...sized(kind, 1), user });
    await useUp(opened.pool);
    return opened.store;
  }

  test('a server with no room for a connection is named, and nothing runs', async () => {
    const refusal = (await openWithLimit(1)).execute({ key: 'k' }, never);
    await expect(refusal).rejects.toMatchObject({ reason: 'CONNECTION_LIMIT' });
  });

  test('room for one connection is enough', async () => {
    const store = await openWithLimit(2);
    const pairs = await Promise.all(times(50, (at) => runAll(store, [`${at}`, `${at}+`])));
    expect(pairs.flat().filter(({ cached }) => !cached)).toHaveLength(100);
  });

  test('pool.end() during a batch of new and used keys leaves none reserved', async () => {
    const { other, relay, place } = await relayed(kind);
    await other.execute({ key: 'used' }, () => 1);
    const { store, pool } = await openOnPool(place);
    await store.execute({ key: 'warm' }, () => 1);
    relay.before(/INSERT/, () => pool.end());
    const [, fresh] = await Promise.allSettled(
      ['used', 'new'].map((key) => store.execute({ key }, () => 1)),
    );
    // MariaDB has to read to learn whose row went in, and the ended pool refuses that.
    await untilState(other, { key: 'new' }, fresh.value ? 'completed' : 'absent');
  });

  test('after pool.end(), a run that has begun is saved, and no other starts', async () => {
    const { store: other, place } = await open(kind);
    const { store, pool } = await openOnPool(place);
    await store.execute({ key: 'k' }, () => pool.end().then(() => 'paid'));
    expect((await other.execute({ key: 'k' }, never)).value).toBe('paid');
    await refused(store.execute({ key: 'new' }, never), 'STORE_UNAVAILABLE');
  });
});

describe.each(['postgres', 'mysql', 'ioredis', 'node-redis'])('on %s', (kind) => {
  const theirs = /redis/.test(kind) ? 1 : 0;

  test("they close at store.close(), and with the app's client", async () => {
    const { place, relay } = await relayed(kind);
    const { adapter, close } = await openPlace(place);
    const [first, second] = [await open(await newPlace('memory'), { adapter }), { adapter }];
    await runAll(first.store, keysOf(10));
    await first.store.close();
    await until(() => relay.openClients === theirs);
    const { store } = await open('memory', second);
    await until(() => runAll(store, ['k']).then(() => relay.openClients > theirs));
    await close();
    await until(() => relay.openClients === 0);
  });

  test('a script ends once it has closed its client, and not before its calls have', async () => {
    const program = require.resolve('../programs/use-and-close');
    const outcome = await outcomeOf(process.execPath, [
      program,
      JSON.stringify(await newPlace(kind)),
    ]);
    expect(outcome).toMatchObject({ status: 0, stdout: 'paid completed ::k\n' });
  });
});

test('idle ones close by themselves', async () => {
  const closeWhenIdle = async (kind) => {
    const { place, relay } = await relayed(kind);
    const { store } = await open(place);
    const theirs = kind === 'ioredis' ? 1 : 0;
    await until(() => runAll(store, ['k']).then(() => relay.openClients > theirs));
    await until(() => relay.openClients === theirs);
    return (await store.execute({ key: 'k' }, never)).value;
  };
  const kinds = ['postgres', 'mysql', 'ioredis'];
  expect(await Promise.all(kinds.map(closeWhenIdle))).toEqual(['k', 'k', 'k']);
});
