'use strict';

// Kills a server in the middle of a checkout, and retries. Run it with: npm run example -- checkout

const { fork } = require('node:child_process');
const { randomUUID } = require('node:crypto');
const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { Pool } = require('pg');
const { PostgresAdapter, createIdempotencyStore } = require('oncekey');

const pool = new Pool();
const table = 'example_keys';
const store = createIdempotencyStore({ adapter: new PostgresAdapter(pool, { table }) });
const key = randomUUID();

const charges = new Map();
let mails = 0;

const SERVICES = {
  charge(request, shop) {
    if (charges.has(request.key)) {
      console.log('The provider has seen this key, and gives the same charge');
      return shop.send(charges.get(request.key));
    }
    charges.set(request.key, `ch_${charges.size + 1}`);
    console.log('The provider charges the card. The server is killed before it hears of that');
    return shop.kill('SIGKILL');
  },
  mail(_request, shop) {
    console.log('The receipt is mailed');
    shop.send(++mails);
  },
};

async function startShop() {
  const shop = fork(require.resolve('./shop'));
  const [{ port }] = await once(shop, 'message');
  shop.on('message', (request) => SERVICES[request.service](request, shop));
  const headers = { 'Idempotency-Key': key, 'Content-Type': 'application/json' };
  const request = { method: 'POST', headers, body: JSON.stringify({ item: key }) };
  return { shop, checkOut: () => fetch(`http://127.0.0.1:${port}/checkout`, request) };
}

async function main() {
  await pool.query(PostgresAdapter.schemaSql(table));
  await pool.query('CREATE TABLE IF NOT EXISTS example_carts (id serial, item text)');

  await (await startShop()).checkOut().catch(() => console.log('The client gets no answer'));
  const { steps } = await store.inspect({ key, scope: 'acme' });
  for (const name of ['order', 'charge', 'receipt']) {
    console.log(`  ${name}: ${steps.find((step) => step.name === name)?.state ?? 'not begun'}`);
  }

  console.log('The client retries on a new server');
  const { shop, checkOut } = await startShop();
  let response;
  while ((response = await checkOut()).status === 409) {
    await sleep(response.headers.get('Retry-After') * 1000);
  }
  console.log(`The client gets ${response.status}, for ${(await response.json()).charge}`);

  const { rowCount } = await pool.query('SELECT FROM example_carts WHERE item = $1', [key]);
  console.log(`  order: skipped, ${rowCount} row`);
  console.log(`  charge: run again, ${charges.size} charge`);
  console.log(`  receipt: run, ${mails} mail`);
  shop.disconnect();
  await store.close();
  await pool.end();
}

main();
