'use strict';

const { RedisAdapter } = require('../..');
const { HOST, ports } = require('../support/servers');
const { defer, never, newPlace, open, refused, until, untilState } = require('../support');
const { relayTo } = require('../support/remote');

const ref = { key: 'order-1' };
const succeeds = (promise) => promise.then(() => true).catch(() => false);

describe('a forget that arrives late', () => {
  test.each(['read', 'forget'])('spares a newer answer, if held up at its %s', async (verb) => {
    const { store: direct, client, place } = await open('ioredis');
    await direct.execute(ref, () => 'first');
    let deliver;
    function evaluate(...args) {
      if (deliver || !args.includes(verb)) return client.eval(...args);
      return new Promise((resolve) => (deliver = () => client.eval(...args).then(resolve)));
    }
    const adapter = new RedisAdapter({ eval: evaluate }, { keyPrefix: `${place.name}:` });
    const { store } = await open(place, { adapter, storeTimeoutMs: 500 });
    await refused(store.forget(ref), 'STORE_UNAVAILABLE');
    expect(await direct.forget(ref)).toBe(true);
    await direct.execute(ref, () => 'second');
    await deliver();
    await store.inspect(ref);
    expect((await direct.execute(ref, never)).value).toBe('second');
  });
});

test.each([
  ['has only replayed', (store) => store.execute(ref, never)],
  ['has only freed a key', (store) => store.execute({ key: 'failing' }, never).catch(() => {})],
])('node-redis gets a new connection when it %s', async (_name, use) => {
  const { store: direct, place } = await open('node-redis');
  await direct.execute(ref, () => 1);
  const relay = await relayTo(place.port);
  const { store } = await open({ ...place, port: relay.port }, { storeTimeoutMs: 1000 });
  await use(store);
  relay.silenceEstablished();
  await until(() => succeeds(store.execute(ref, never)));
});

describe.each(['redis', 'redis4'])('on a Cluster of %s', (library) => {
  /** Keys with the tag `{a}` are on the third node, and those with `{b}` on the first. */
  async function openCluster() {
    const relays = await Promise.all(ports().cluster.map(relayTo));
    const addresses = relays.map(({ port }) => ({ host: HOST, port }));
    const nodeAddressMap = Object.fromEntries(
      ports().cluster.map((port, at) => [`${HOST}:${port}`, addresses[at]]),
    );
    const rootNodes = [{ socket: addresses[0] }];
    const client = require(library).createCluster({ rootNodes, nodeAddressMap });
    await client.connect();
    defer(() => (client.destroy ? client.destroy() : client.disconnect()));
    const place = await newPlace('memory');
    const adapter = new RedisAdapter(client, { keyPrefix: `${place.name}:` });
    const { store } = await open(place, { adapter, storeTimeoutMs: 1500 });
    return { store, relays };
  }

  test("a connection that is late on one node still answers the other nodes' calls", async () => {
    const { store, relays } = await openCluster();
    relays[2].silenceEstablished();
    await untilState(store, { key: '{a}' }, 'absent');
    relays[2].silenceEstablished();
    const late = refused(store.inspect({ key: '{a}' }), 'STORE_UNAVAILABLE');
    relays[0].delayMs = 50;
    let isOver = false;
    late.finally(() => (isOver = true));
    while (!isOver) expect(await store.inspect({ key: '{b}' })).toEqual({ state: 'absent' });
  });

  test('a connection that meets a silent node leaves no socket open', async () => {
    const { store, relays } = await openCluster();
    relays[2].silence();
    await refused(store.inspect({ key: '{a}' }), 'STORE_UNAVAILABLE');
    await until(() => relays[2].connections > 1);
    await store.close();
    await until(() => relays.every((relay) => relay.openClients === 1));
  });
});
