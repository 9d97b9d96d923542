'use strict';

// The code in the docs, as it stands there.

const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { freePorts } = require('../../harness/processes');
const { defer, sleep, until } = require('.');
const { ROOT } = require('./commands');
const { send } = require('./http');
const { install, pack } = require('./package');

const GUIDES = ['guard-a-route', 'pick-a-store', 'charge-once', 'run-in-production'];
const RECIPES = ['frameworks', 'webhooks-and-jobs', 'clients'];

/** A block that is part of a whole program names its file in its first line. */
function blocksOf(page) {
  const text = fs.readFileSync(path.join(ROOT, 'docs', `${page}.md`), 'utf8');
  const blocks = text.matchAll(/```[jt]s\n(?:\/\/ (\S+)\n)?(.*?)```/gs);
  return [...blocks].map(([, name, code]) => ({ name, code }));
}

/** A project for one test file, with the packed tarball and the programs of `pages`. */
function projectOf(pages, neighbours) {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-recipes-'));
  const project = { cwd: path.join(directory, 'project') };

  function write(name, text, options) {
    fs.mkdirSync(path.dirname(path.join(project.cwd, name)), { recursive: true });
    fs.writeFileSync(path.join(project.cwd, name), text, options);
  }

  beforeAll(async () => {
    await install(await pack(path.join(directory, 'source')), project.cwd, neighbours);
    for (const page of pages) {
      for (const { name, code } of blocksOf(page)) write(name, code, { flag: 'a' });
    }
  });

  afterAll(() => fs.rmSync(directory, { recursive: true }));

  /** Starts a program that runs until the test ends. Gives a function for what it has printed. */
  function launch(args, env) {
    const child = spawn(process.execPath, args, { ...project, env: { ...process.env, ...env } });
    const closed = once(child, 'close');
    let output = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (it) => (output += it));
    defer(() => (child.kill('SIGKILL'), closed));
    const printed = () => {
      if (child.exitCode !== null) throw new Error(`It ended:\n${output}`);
      return output;
    };
    const stop = async (signal) => (child.kill(signal), { status: (await closed)[0], output });
    return Object.assign(printed, { stop });
  }

  async function launchServer(args, env) {
    const [port] = await freePorts(1);
    const output = launch(args, { ...env, PORT: port });
    const ping = { method: 'OPTIONS', body: null };
    await until(() => (output(), send(port, ping).catch(() => sleep(50))));
    return Object.assign((options) => send(port, options), { output });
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

  return { expectReplay, launch, launchServer, project, write };
}

module.exports = { GUIDES, RECIPES, blocksOf, projectOf };
