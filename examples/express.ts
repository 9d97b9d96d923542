// Express with TypeScript: keys scoped to the tenant, in a sealed SQLite file.

import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import express, { type Request } from 'express';
import { SqliteAdapter, createIdempotencyStore, httpIdempotency } from 'oncekey';

// A real service keeps its file, and reads its secret from its configuration.
const directory = mkdtempSync(join(tmpdir(), 'payments-'));
const store = createIdempotencyStore({
  adapter: new SqliteAdapter({ path: join(directory, 'idempotency.db') }),
  secret: randomBytes(32),
});

// It would also take the tenant from its authentication.
const once = httpIdempotency(store, { scope: (req: Request) => req.hostname });

let charges = 0;
const app = express();
app.post('/payments', express.json(), once, (req, res) => {
  charges++;
  res.status(201).json({ amount: req.body.amount });
});

const server = app.listen(0, '127.0.0.1', async () => {
  const { port } = server.address() as AddressInfo;
  for (const attempt of ['first', 'retry']) {
    const response = await fetch(`http://127.0.0.1:${port}/payments`, {
      method: 'POST',
      headers: { 'Content-Type': 'application/json', 'Idempotency-Key': 'order-1' },
      body: JSON.stringify({ amount: 4200 }),
    });
    console.log(attempt, response.status, await response.text(), `charges: ${charges}`);
  }
  server.close();
  await store.close();
  rmSync(directory, { recursive: true });
});
