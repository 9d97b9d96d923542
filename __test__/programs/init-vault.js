'use strict';

// When asked, opens the vault and reports a row that was sealed with its key.

const Database = require('better-sqlite3');
const { idempotencyKey, vault } = require('../..');
const { childSettings } = require('../support/child');

const { dataDir } = childSettings();

process.on('message', async () => {
  await vault.init({ dataDir });
  const db = new Database(':memory:');
  const record = { fingerprint: 'abc', statusCode: 200, headers: {}, body: '' };
  idempotencyKey.dbStore({ db }).set('key', record);
  process.send(db.prepare('SELECT * FROM blamejs_idempotency_keys').get());
});
process.send('ready');
