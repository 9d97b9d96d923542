'use strict';

// The main job, with no dependency but oncekey: a route behind the middleware, on SQLite.

const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const os = require('node:os');
const path = require('node:path');

module.exports = async function mainJob({
  SqliteAdapter,
  createIdempotencyStore,
  httpIdempotency,
}) {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-consumer-'));
  const adapter = new SqliteAdapter({ path: path.join(directory, 'keys.db') });
  const outcomes = [];
  for (const options of [{}, { adapter, secret: 'x'.repeat(32) }]) {
    const store = createIdempotencyStore(options);
    const guard = httpIdempotency(store);
    let charges = 0;
    const route = (req, res) => guard(req, res, () => res.end(`charge ${++charges}`));
    const server = http.createServer(route).listen(0, '127.0.0.1');
    await once(server, 'listening');
    for (const body of ['1', '1', '2']) {
      const request = { method: 'POST', headers: { 'Idempotency-Key': 'k' }, body };
      const response = await fetch(`http://127.0.0.1:${server.address().port}`, request);
      const text = await response.text();
      outcomes.push(response.ok ? text : response.status);
    }
    server.close();
  }
  // Windows cannot delete an open file. Elsewhere, an open store must not keep the process alive.
  if (process.platform === 'win32') await adapter.close();
  fs.rmSync(directory, { recursive: true });
  const expected = 'charge 1,charge 1,422';
  if (String(outcomes) !== `${expected},${expected}`) throw new Error(String(outcomes));
  return 'ok';
};
