'use strict';

const { SECRET, gate, open, until, warnings } = require('../support');
const { HOSTS, serveOn } = require('../support/serve-on');
const { EVERY_HOST, serveSurrounded } = require('../support/surroundings');

const RECEIPT = { status: 201, headers: { Location: '/orders/1' } };
const ORDER = { id: 1, at: new Date(0), note: 'é' };

describe.each(HOSTS)('on %s with postgres', (host) => {
  /** A route that inserts an order and saves its answer. `end` is how its first transaction ends. */
  async function shop(end, afterwards = () => ({ ...RECEIPT, json: ORDER })) {
    const { store, client: pool, place } = await open('postgres', { secret: SECRET });
    const orders = `${place.name}_shop`;
    await pool.query(`CREATE TABLE ${orders} (id int)`);
    const ends = [end];
    async function handle({ context }) {
      const tx = await pool.connect();
      try {
        await tx.query(`BEGIN; INSERT INTO ${orders} VALUES (1)`);
        await context.saveIn(tx, ORDER, RECEIPT);
        await tx.query(ends.pop() ?? 'COMMIT');
      } finally {
        tx.release();
      }
      return afterwards();
    }
    const rows = async () => (await pool.query(`SELECT * FROM ${orders}`)).rowCount;
    return Object.assign(await serveOn(host, { store, handle }), { rows });
  }

  const shown = ({ status, text, headers }) => [
    status,
    text,
    headers.location,
    headers['content-type'].split(';')[0],
  ];
  const SAVED = [201, JSON.stringify(ORDER), '/orders/1', 'application/json'];

  test('the retry gets what committed', async () => {
    const [post, codes] = [await shop('COMMIT'), warnings()];
    const [first, retry] = [await post(), await post()];
    expect([shown(first), shown(retry), retry.isReplay]).toEqual([SAVED, SAVED, true]);
    expect([await post.rows(), codes()]).toEqual([1, []]);
  });

  test('also if the handler throws after the commit', async () => {
    const post = await shop('COMMIT', () => Promise.reject(new Error('The mail failed')));
    expect([(await post()).status, shown(await post()), await post.rows()]).toEqual([
      500,
      SAVED,
      1,
    ]);
  });

  test('a success that did not commit never reaches the client, and the retry runs', async () => {
    warnings();
    const post = await shop('ROLLBACK');
    expect((await post().catch(() => ({ status: 500 }))).status).toBe(500);
    expect([shown(await post()), post.runs(), await post.rows()]).toEqual([SAVED, 2, 1]);
  });
});

// What surrounds a fetch handler is out of its guard's sight.
describe.each(EVERY_HOST.filter((it) => it !== 'fetch'))(
  'around a route on %s with postgres',
  (host) => {
    const USER = { id: 1, passwordHash: 'secret' };
    const filter = ({ passwordHash: _hash, ...shown }) => shown;

    /** `afterSave(end)` runs in the handler, and `commit(end)` around it. One must end the transaction. */
    async function signUp({ afterSave = (end) => end(), commit, response, storeOptions, ...app }) {
      const { store, client: pool, place } = await open('postgres', storeOptions);
      const users = `${place.name}_shop`;
      await pool.query(`CREATE TABLE ${users} (id int)`);
      let tx;
      const end = (statement = 'COMMIT') => tx.query(statement).finally(() => tx.release());
      async function handle({ context, setStatus }) {
        tx = await pool.connect();
        await tx.query(`BEGIN; INSERT INTO ${users} VALUES (1)`);
        setStatus(201);
        await context.saveIn(tx, USER, response);
        await afterSave(end);
        return { json: USER };
      }
      const around = commit && { commit: () => commit(end) };
      const post = await serveSurrounded(host, { store, handle, ...around, ...app });
      const rows = async () => (await pool.query(`SELECT * FROM ${users}`)).rowCount;
      return Object.assign(post, { rows });
    }

    test("the status is the route's", async () => {
      const [post, codes] = [await signUp({}), warnings()];
      await post();
      expect([await post(), codes()]).toMatchObject([{ status: 201, isReplay: true }, []]);
    });

    test('a replay never shows what a filter hides, and is refused until it is known', async () => {
      const [committed, finish] = [gate(), gate()];
      const afterSave = (end) =>
        end()
          .then(committed.open)
          .then(() => finish);
      const post = await signUp({ filter, afterSave });
      const first = post();
      await committed;
      expect(await post()).toMatchObject({ code: 'IN_FLIGHT', headers: { 'retry-after': '1' } });
      expect(await post.store.resolve({ key: 'key-1' }, USER)).toBe(false);
      finish.open();
      const shown = { status: 201, text: '{"id":1}' };
      expect([await first, await post(), await post.rows()]).toMatchObject([shown, shown, 1]);
    });

    test('if the answer has not come when the lease ends, it is unavailable', async () => {
      const finish = gate();
      const afterSave = (end) => end().then(() => finish);
      const post = await signUp({ filter, afterSave, storeOptions: { inFlightTtlMs: 600 } });
      const first = post();
      await until(post.runs).then(() => until(async () => (await post()).status === 410));
      finish.open();
      expect([(await first).text, (await post()).text]).toEqual(['{"id":1}', '{"id":1}']);
    });

    test('a verbatim value replays from the commit on', async () => {
      const [committed, finish] = [gate(), gate()];
      const afterSave = (end) =>
        end()
          .then(committed.open)
          .then(() => finish);
      const post = await signUp({ filter: (it) => it, afterSave, response: { verbatim: true } });
      const first = post();
      await committed;
      expect(await post()).toMatchObject({ text: JSON.stringify(USER), isReplay: true });
      finish.open();
      expect((await first).status).toBe(201);
    });

    test('a COMMIT outside the guard that is refused frees the key, and the next one stands', async () => {
      const refuse = (end) =>
        end('ROLLBACK').then(() => Promise.reject(new Error('It is refused')));
      const commit = jest.fn((end) => post.runs() === commit.mock.calls.length && end());
      commit.mockImplementationOnce(refuse);
      const post = await signUp({ afterSave() {}, commit: async (end) => commit(end) });
      expect([(await post()).status, await post.rows()]).toEqual([500, 0]);
      const answer = { status: 201, text: JSON.stringify(USER) };
      expect([await post(), await post(), await post.rows()]).toMatchObject([
        { ...answer, isReplay: false },
        { ...answer, isReplay: true },
        1,
      ]);
    });
  },
);
