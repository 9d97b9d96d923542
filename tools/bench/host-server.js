'use strict';

// The app of `__test__/support/hosts`. Each message gets back the CPU time used since the last one.

const { childSettings } = require('../../__test__/support/child');
const { hostOf } = require('../../__test__/support/hosts');
const { HOST } = require('../../__test__/support/servers');

// With no `library`, the process never loads oncekey.
const { host, library, hasCaller } = childSettings();

let before;
process.on('message', () => {
  const { user, system } = process.cpuUsage(before);
  before = process.cpuUsage();
  process.send(user + system);
});

async function main() {
  const server = await hostOf(host).createServer({
    library,
    store: library && require(library).createIdempotencyStore(),
    options: hasCaller ? {} : { scope: false },
    handle: ({ body }) => ({ json: body }),
  });
  if (hasCaller) server.prependListener('request', (req) => (req.user = { id: 'user_4200' }));
  server.listen(0, HOST, () => process.send(server.address().port));
}

main();
