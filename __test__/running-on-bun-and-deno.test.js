'use strict';

const { spawn } = require('node:child_process');
const { randomUUID } = require('node:crypto');
const { once } = require('node:events');
const os = require('node:os');
const { sleep, until } = require('./support');
const { createPlace } = require('./support/backends');
const { run } = require('./support/commands');
const { HOSTS } = require('./support/hosts');
const { send } = require('./support/http');
const { runtime } = require('./support/runtimes');

const env = { ...process.env, DO_NOT_TRACK: '1', DENO_NO_UPDATE_CHECK: '1', NO_COLOR: '1' };

describe.each([
  ['bun', ['--no-install']],
  ['deno', ['run', '--allow-all', '--no-lock']],
])('on %s', (name, flags) => {
  const servers = [];
  let ports;

  async function launch(settings) {
    const args = [...flags, require.resolve('./programs/serve-on-hosts'), JSON.stringify(settings)];
    const server = spawn(runtime(name), args, { env });
    servers.push(server);
    let errors = '';
    server.stderr.on('data', (it) => (errors += it));
    const died = once(server, 'close').then(() => Promise.reject(new Error(errors)));
    return JSON.parse(await Promise.race([once(server.stdout, 'data'), died]));
  }

  beforeAll(async () => {
    const place = await createPlace('postgres', os.tmpdir());
    // Apart, since `@hono/node-server` replaces the global Response.
    ports = {
      ...(await launch({ place, hosts: HOSTS })),
      ...(await launch({ place, hosts: ['own'] })),
    };
  }, 180_000);

  afterAll(() => servers.forEach((server) => server.kill()));

  test('the main job runs on memory and on SQLite, and ends', async () => {
    const file = require.resolve('./consumers/cjs.cjs');
    expect(await run(runtime(name), [...flags, file], { env })).toBe('ok');
  });

  describe.each([...HOSTS, 'own'])('%s', (host) => {
    const clientOf =
      (key = randomUUID()) =>
      (does) =>
        send(ports[host], { key, json: { does } });
    const shown = ({ status, text, headers }) => [status, text, headers['content-type']];

    test.each([
      ['json', /^application\/json/],
      ['text', /^text\//],
      ['COMMIT', /^application\/json/],
    ])('replays %s, and refuses another body', async (does, type) => {
      const post = clientOf();
      const [first, retry, other] = [await post(does), await post(does), await post('other')];
      expect(shown(first)).toEqual([201, expect.any(String), expect.stringMatching(type)]);
      expect([retry.text, retry.isReplay, other.code]).toEqual([first.text, true, 'KEY_MISMATCH']);
      expect(retry.headers['content-type']).toMatch(type);
    });

    test('frees the key of a handler that throws', async () => {
      const post = clientOf();
      expect([(await post('throw')).status, (await post('json')).status]).toEqual([500, 201]);
    });

    test('never sends a success that was rolled back', async () => {
      const answer = await clientOf()('ROLLBACK').catch(() => ({ status: 500 }));
      expect(answer.status).toBe(500);
    });

    test.each([
      ['a timeout', (first) => first],
      ['a client that leaves', (first) => sleep(300).then(first.leave)],
    ])('does not run again after %s', async (_what, end) => {
      const post = clientOf();
      await end(post('wait'));
      let retry;
      await until(async () => (retry = await post('wait')).code !== 'IN_FLIGHT');
      expect(retry.isReplay ? 'replay' : retry.text).toMatch(/^replay$|RESULT_UNAVAILABLE/);
    });
  });
});
