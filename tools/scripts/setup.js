'use strict';

// Brings a clone up to date: the npm packages and the optimised binary. With --tests, also the
// servers, Bun, Deno, cargo's tests and the last release. Steps that do not need each other run side by side.

const fs = require('node:fs');
const path = require('node:path');
const { ROOT } = require('./addon');
const { run, succeeds, together, withRust } = require('./commands');

const changedAt = (file) =>
  fs.statSync(path.join(ROOT, file), { throwIfNoEntry: false })?.mtimeMs ?? 0;

/** Without their scripts, which would compile better-sqlite3 and only then the addon. */
async function installPackages() {
  if (changedAt('node_modules/.package-lock.json') >= changedAt('package-lock.json')) return;
  await run('npm ci --include=dev --ignore-scripts --no-audit --no-fund');
}

async function buildBetterSqlite() {
  const opens = `node -e "new (require('better-sqlite3'))(':memory:')"`;
  if (await succeeds(opens, { stdio: 'ignore' })) return;
  await run('npm rebuild better-sqlite3');
  await run(opens);
}

/** The client is plain JavaScript, so a stand-in spares downloading the engine for migrations. */
async function generatePrismaClient(schema, output) {
  if (changedAt(`node_modules/.prisma/${output}/index.js`) >= changedAt(schema)) return;
  const offline = { PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' };
  await run(`npx prisma generate --no-hints --schema ${schema}`, {
    env: { ...process.env, ...offline },
  });
}

async function setUpPackage() {
  await installPackages();
  await together(
    run('npm run --silent build'),
    buildBetterSqlite(),
    generatePrismaClient('examples/prisma/schema.prisma', 'client'),
    generatePrismaClient('__test__/support/mysql.prisma', 'mysql'),
  );
}

async function buildForTests() {
  await run('cargo test --no-run');
  await run('node __test__/support/last-release.js');
}

const installServers = () => run(`node -e "require('./__test__/support/executables').programs()"`);

/** The tests say what follows if it cannot be had. */
const installMongo = () =>
  succeeds(`node -e "require('./__test__/support/executables').mongod()"`, { stdio: 'ignore' });

const installRuntimes = () => run('node __test__/support/runtimes.js');

withRust(() =>
  process.argv.includes('--tests')
    ? together(setUpPackage(), buildForTests(), installServers(), installMongo(), installRuntimes())
    : setUpPackage(),
);
