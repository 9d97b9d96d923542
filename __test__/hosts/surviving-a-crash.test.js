'use strict';

const { SECRET, open, untilState } = require('../support');
const { HOSTS, serveOn } = require('../support/serve-on');
const { send } = require('../support/http');
const { start } = require('../support/programs');

const options = { secret: SECRET, inFlightTtlMs: 500 };

test.each(HOSTS)('on %s, a crash loses no answer and hides no unknown outcome', async (host) => {
  const { store, place } = await open('sqlite', options);
  const { report: port } = await start('host-server', { host, place, options });
  const dying = { key: 'dying', json: { dies: true } };
  const first = await send(port);
  await expect(send(port, dying)).rejects.toThrow();

  const handle = ({ context }) => ({ json: { recovered: context.recovered } });
  const post = await serveOn(host, { store, handle });
  expect(await post()).toMatchObject({ isReplay: true, text: first.text });
  await untilState(store, { key: 'dying' }, 'abandoned');
  expect([(await post(dying)).text, post.runs()]).toEqual(['{"recovered":true}', 1]);
});
