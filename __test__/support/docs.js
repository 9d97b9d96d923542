'use strict';

// The code in the docs, as it stands there.

const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { freePorts } = require('./processes');
const { defer, sleep, tempDir, until } = require('.');
const { ROOT } = require('./commands');
const { send } = require('./http');
const { install, pack } = require('./package');

const GUIDES = [
  'README',
  'guard-a-route',
  'pick-a-store',
  'charge-once',
  'checkout',
  'run-in-production',
  'operations',
];
const RECIPES = ['frameworks', 'webhooks-and-jobs', 'clients'];
const CONVENTIONS = ['conventions', 'graphql-and-trpc', 'messages'];

/** The one module that the pages leave to their reader. It is valid TypeScript too. */
const PROVIDER = `export const findCharge = async (order = Object()) =>
  order === 'paid' ? { id: 'ch_1' } : undefined;`;

/** Every fenced block of a page, at any indent. */
function fencesOf(page) {
  const file = page === 'README' ? 'README.md' : `docs/${page}.md`;
  const text = fs.readFileSync(path.join(ROOT, file), 'utf8');
  const fences = text.matchAll(/```(.*)\n(?:\/\/ (\S+)\n)?([^]*?)```/g);
  return [...fences].map(([, language, name, code]) => ({ language, name, code }));
}

/** A block that is part of a whole program names its file in its first line. */
const blocksOf = (page) => fencesOf(page).filter(({ language }) => /^[jt]s$/.test(language));

/** A project for one test file, with the packed tarball and the programs of `pages`. */
function projectOf(pages, neighbours) {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-recipes-'));
  const project = { cwd: path.join(directory, 'project') };
  let tarball;

  const read = (name) => fs.readFileSync(path.join(project.cwd, name), 'utf8');

  function write(name, text, options) {
    fs.mkdirSync(path.dirname(path.join(project.cwd, name)), { recursive: true });
    fs.writeFileSync(path.join(project.cwd, name), text, options);
  }

  beforeAll(async () => {
    tarball = await pack(path.join(directory, 'source'));
    await install(tarball, project.cwd, neighbours);
    for (const page of pages) {
      for (const { name, code } of blocksOf(page)) write(name, code, { flag: 'a' });
    }
  });

  const tested = new Set();

  /** For the title of a test or a `describe`: says which of the pages' files it runs. */
  function runs(...names) {
    for (const name of names) tested.add(name);
    return names.join(', ');
  }

  test.each(pages)('every block of %s.md is a command, or code that a test runs', (page) => {
    const isRun = ({ language, name }) => /^[jt]s$/.test(language) && tested.has(name);
    expect(fencesOf(page).filter((it) => it.language !== 'sh' && !isRun(it))).toEqual([]);
  });

  afterAll(() => fs.rmSync(directory, { recursive: true }));

  /** Starts a program that runs until the test ends. Gives a function for what it has printed. */
  function launch(args, env, cwd = project.cwd) {
    const child = spawn(process.execPath, args, { cwd, env: { ...process.env, ...env } });
    const closed = once(child, 'close');
    let output = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (it) => (output += it));
    defer(() => (child.kill('SIGKILL'), closed));
    const printed = () => {
      if (child.exitCode !== null) throw new Error(`It ended:\n${output}`);
      return output;
    };
    const stop = async (signal) => (child.kill(signal), { status: (await closed)[0], output });
    return Object.assign(printed, { stop, signal: (name) => child.kill(name) });
  }

  async function launchServer(args, env, cwd) {
    const port = env?.PORT ?? (await freePorts(1))[0];
    const output = launch(args, { ...env, PORT: port }, cwd);
    const ping = { method: 'OPTIONS', body: null };
    await until(() => (output(), send(port, ping).catch(() => sleep(50))));
    return Object.assign((options) => send(port, options), { output, port });
  }

  async function expectReplay(args, env) {
    const post = await launchServer(args, env);
    const pay = (tenant, amount = 42) =>
      post({ path: '/payments', json: { amount }, headers: { 'X-Tenant': tenant } });
    const first = await pay('acme');
    expect([first.status, JSON.parse(first.text).amount]).toEqual([201, 42]);
    expect(await pay('acme')).toMatchObject({ status: 201, text: first.text, isReplay: true });
    expect([(await pay('other')).isReplay, (await pay('acme', 43)).status]).toEqual([false, 422]);
    return post;
  }

  /** Makes another project, with the tarball and only these packages. Gives its directory. */
  async function projectWith(packages) {
    const cwd = tempDir();
    await install(tarball, cwd, packages);
    return cwd;
  }

  return { expectReplay, launch, launchServer, project, projectWith, read, runs, write };
}

module.exports = { CONVENTIONS, GUIDES, PROVIDER, RECIPES, blocksOf, projectOf };
