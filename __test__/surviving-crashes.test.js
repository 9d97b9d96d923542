'use strict';

const { open, untilState } = require('./support');
const { SHARED, fleet } = require('./support/fleet');

const ref = { key: 'key-1' };

describe.each(SHARED)('on %s', (kind) => {
  test('after kill -9 right on a 201, the retry replays, each time', async () => {
    const { server, runs } = await fleet(kind);
    let current = await server();
    for (let round = 0; round < 5; round++) {
      const first = await current({ key: `key-${round}` });
      await current.kill();
      current = await server();
      const retry = await current({ key: `key-${round}` });
      expect(retry).toMatchObject({ status: 201, text: first.text, isReplay: true });
    }
    expect(runs()).toBe(5);
  }, 120_000);

  test('after a crash in the handler, one mode refuses and the other recovers', async () => {
    const { server, runs } = await fleet(kind);
    const [dying, strict, lenient] = await Promise.all([
      server({ dies: 'in the handler', options: { inFlightTtlMs: 100 } }),
      server({ options: { onAbandoned: 'reject', waitMs: 20_000 } }),
      server(),
    ]);
    await expect(dying()).rejects.toThrow();
    expect(await strict()).toMatchObject({ status: 409, code: 'OUTCOME_UNKNOWN' });
    expect(runs()).toBe(1);
    expect(JSON.parse((await lenient()).text).recovered).toBe(true);
  });
});

test.each([
  ['before the commit', 'abandoned', false],
  ['after the commit', 'completed', true],
])('a transaction whose process dies %s leaves one row', async (dies, state, cached) => {
  const { place, server } = await fleet('postgres');
  const { store, client } = await open(place);
  await client.query(`CREATE TABLE ${place.name}_orders (id int)`);
  const [dying, sound] = await Promise.all([
    server({ dies, options: { inFlightTtlMs: 100 } }),
    server(),
  ]);
  await expect(dying({ path: '/order' })).rejects.toThrow();
  await untilState(store, ref, state);
  expect(JSON.parse((await sound({ path: '/order' })).text)).toEqual({ cached });
  expect((await client.query(`SELECT * FROM ${place.name}_orders`)).rowCount).toBe(1);
});
