'use strict';
// What depends on the platform's files and shells: the vault's key file, and the command's shim.

const assert = require('node:assert');
const { execSync } = require('node:child_process');
const fs = require('node:fs');
const { SqliteAdapter, createIdempotencyStore, vault } = require('oncekey');

const oncekey = (words) =>
  execSync(`npx --no -- oncekey --store ./store.cjs ${words}`, { encoding: 'utf8' });

async function main() {
  const dataDir = fs.mkdtempSync('vault-');
  await vault.init({ dataDir });
  const secret = fs.readFileSync(`${dataDir}/oncekey.key`, 'utf8');
  await vault.init({ dataDir });
  assert.match(secret, /^oncekey-vault-1:/);
  assert.deepEqual(fs.readdirSync(dataDir), ['oncekey.key']);
  assert.equal(fs.readFileSync(`${dataDir}/oncekey.key`, 'utf8'), secret);

  const adapter = new SqliteAdapter({ path: 'keys.db', seal: false });
  const store = createIdempotencyStore({ adapter });
  await store.execute({ scope: 'platform', key: dataDir }, () => 1);
  await store.close();
  const named = `--scope platform --key ${dataDir}`;
  assert.equal(JSON.parse(oncekey(`show ${named} --json`)).state, 'completed');
  oncekey('check');
  oncekey(`forget ${named} --yes`);
  assert.equal(oncekey('list --scope platform --json'), '');
  console.log('ok');
}

main();
