'use strict';

const { SECRET, open, warnings } = require('../support');
const { HOSTS, serveOn } = require('../support/hosts');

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
