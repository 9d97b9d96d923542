'use strict';

const { never, open, sleep, times } = require('../support');

const ref = { key: 'order-1', fingerprint: 'a' };

describe.each(['sqlite', 'better-sqlite3', 'postgres', 'mysql'])('on %s', (kind) => {
  const fill = (store, count) =>
    Promise.all(times(count, (at) => store.execute({ key: `${at}` }, () => at)));

  test('two cleanups at once delete each expired record once, over several batches', async () => {
    const { store, place } = await open(kind, { ttlMs: 1, storeTimeoutMs: 60_000 });
    const other = (await open(place)).store;
    await other.execute(ref, () => 1);
    // A closed store sweeps only when asked.
    const refs = times(1200, (at) => ({ key: `${at}` }));
    const owners = await Promise.all(refs.map(store.reserve));
    await store.close();
    await Promise.all(refs.map((each, at) => store.complete(each, owners[at].token, at)));
    await sleep(10);
    const [some, rest] = await Promise.all([store.cleanup(), other.cleanup()]);
    expect(some + rest).toBe(1200);
    expect((await other.execute(ref, never)).value).toBe(1);
  });

  test('expired records go by themselves', async () => {
    const { store } = await open(kind, { ttlMs: 10 });
    // Only a cleanup can count what is left, and it takes it too. So each try has records of its own.
    let left;
    for (let waitMs = 1500; waitMs <= 12_000 && left !== 0; waitMs *= 2) {
      await fill(store, 5);
      await sleep(waitMs);
      left = await store.cleanup();
    }
    expect(left).toBe(0);
  });
});
