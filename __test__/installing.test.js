'use strict';

// The packed tarball, installed outside the checkout.

const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { ROOT, node, outcomeOf, tool } = require('./support/commands');
const { install, pack } = require('./support/package');

jest.setTimeout(180_000);

const CLIENTS =
  '@aws-sdk @prisma better-sqlite3 drizzle-orm knex kysely mongodb mongoose mysql2 pg postgres sequelize typeorm'.split(
    ' ',
  );

const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-package-'));
const bare = { cwd: path.join(directory, 'bare') };
const full = { cwd: path.join(directory, 'full') };
let tarball;

async function setUp({ cwd }, neighbours) {
  fs.cpSync(path.join(__dirname, 'consumers'), cwd, { recursive: true });
  await install(tarball, cwd, neighbours);
}

beforeAll(async () => {
  tarball = await pack(path.join(directory, 'source'));
  await setUp(bare, []);
  await setUp(full, ['@opentelemetry', '@types', 'express', 'ioredis', 'redis', ...CLIENTS]);
});

afterAll(() => fs.rmSync(directory, { recursive: true }));

test('it brings no other package, and exports only what is documented', async () => {
  const installed = fs.readdirSync(path.join(bare.cwd, 'node_modules'));
  expect(installed.filter((name) => !name.startsWith('.'))).toEqual(['oncekey']);
  const names = await node(['-p', 'Object.keys(require("oncekey")).sort().join(" ")'], bare);
  expect(names).toBe(
    'DynamoAdapter IdempotencyError IdempotencyInFlightError InvalidIdempotencyKeyError ' +
      'MemoryAdapter MongoAdapter MysqlAdapter ' +
      'PostgresAdapter RedisAdapter SqliteAdapter createIdempotencyStore httpIdempotency ' +
      'idempotencyKey vault',
  );
  await expect(node(['-e', 'require("oncekey/lib/native")'], bare)).rejects.toThrow('NOT_EXPORTED');
});

test.each(['cjs.cjs', 'esm.mjs', 'worker.cjs'])('%s runs the main job, and ends', async (file) => {
  expect(await node([file], bare)).toBe('ok');
});

describe('npx oncekey', () => {
  test("passes, with the vault, the release workflow's check of each platform", async () => {
    expect(await node(['command-and-vault.cjs'], bare)).toBe('ok');
  });

  const oncekey = (module, ...args) =>
    outcomeOf('npx', ['--no', '--', 'oncekey', '--store', module, ...args], bare);

  test('reads the store of an ES module, and of a CommonJS one', async () => {
    for (const module of ['./store.mjs', './store.cjs']) {
      const { status, stdout } = await oncekey(module, 'list', '--scope', 'acme', '--json');
      expect([status, JSON.parse(stdout).state]).toEqual([0, 'completed']);
    }
  });

  test.each([
    ['a wrong path', undefined, 2, 'There is no module at'],
    ['a module with no store', 'module.exports = {}', 2, 'exports no store'],
    ['a module that throws', 'throw new Error("no\\nsecret")', 1, 'failed to load: no secret'],
    [
      'a store out of reach',
      `const { PostgresAdapter, createIdempotencyStore } = require('oncekey');
      const query = () => Promise.reject(Object.assign(new Error(), { code: 'ECONNREFUSED' }));
      module.exports = createIdempotencyStore({ adapter: new PostgresAdapter({ query }) });`,
      1,
      'unavailable: ECONNREFUSED',
    ],
  ])('has one line for %s', async (name, source, status, text) => {
    const module = `${name.replaceAll(' ', '-')}.cjs`;
    if (source) fs.writeFileSync(path.join(bare.cwd, module), source);
    const stderr = expect.stringMatching(`^oncekey: .*${text}.*\n$`);
    expect(await oncekey(module, 'list')).toEqual({ status, stdout: '', stderr });
  });
});

test('it runs under Jest, with no open handle', async () => {
  const config = JSON.stringify({ testMatch: ['**/in-jest.cjs'], transform: {} });
  const report = await tool('jest', ['--config', config, '--detectOpenHandles', '--json'], bare);
  expect(JSON.parse(report)).toMatchObject({ numPassedTests: 1, openHandles: [] });
});

test('it runs from an esbuild bundle that keeps it external', async () => {
  const flags = ['--bundle', '--platform=node', '--external:oncekey', '--outfile=bundle.cjs'];
  await tool('esbuild', ['cjs.cjs', ...flags], bare);
  expect(await node(['bundle.cjs'], bare)).toBe('ok');
});

describe.each([
  ['nodenext', 'nodenext'],
  ['bundler', 'esnext'],
])('strict TypeScript with %s resolution', (resolution, module) => {
  const flags = ['--strict', '--target', 'es2022', '--lib', 'es2022', '--module', module];
  flags.push('--moduleResolution', resolution, '--esModuleInterop');

  test('compiles and runs with no @types', async () => {
    await tool('tsc', [...flags, 'bare.mts'], bare);
    expect(await node(['bare.mjs'], bare)).toBe('ok');
  });

  test('compiles with @types/express and real clients, and runs the Express example', async () => {
    fs.copyFileSync(path.join(ROOT, 'examples', 'express.ts'), path.join(full.cwd, 'example.mts'));
    await tool(
      'tsc',
      [...flags, '--skipLibCheck', '--types', 'node', 'typed.mts', 'clients.mts', 'example.mts'],
      full,
    );
    const answer = '201 {"amount":4200} charges: 1';
    expect(await node(['example.mjs'], full)).toBe(`first ${answer}\nretry ${answer}`);
  });
});

test('publint and are-the-types-wrong find nothing', async () => {
  expect(await tool('publint', ['run', tarball, '--strict', '--level', 'warning'])).toContain(
    'All good',
  );
  expect(await tool('attw', [tarball, '--no-definitely-typed'])).toContain('No problems found');
});

test('a missing binary names the platform and the remedy', async () => {
  const copy = path.join(directory, 'no-binary');
  const filter = (file) => !file.endsWith('.node');
  fs.cpSync(path.join(bare.cwd, 'node_modules', 'oncekey'), copy, { recursive: true, filter });
  const remedy = new RegExp(`${process.platform}-${process.arch}.*install Rust`);
  await expect(node([copy])).rejects.toThrow(remedy);
});
