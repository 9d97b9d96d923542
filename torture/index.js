'use strict';

// Usage: node torture [store ...] [--seed N] [--requests N] [--kills N] [--minutes N] [--unfenced]

const { parseArgs } = require('node:util');
const { startServers } = require('../harness/servers');
const { STORES, torture } = require('./run');

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seed: { type: 'string', default: '1' },
    requests: { type: 'string', default: '100000' },
    kills: { type: 'string', default: '200' },
    minutes: { type: 'string', default: '20' },
    unfenced: { type: 'boolean', default: false },
  },
});

async function main() {
  if (!positionals.every((store) => STORES.includes(store))) throw new Error(`Stores: ${STORES}`);
  const servers = await startServers();
  try {
    for (const store of positionals.length > 0 ? positionals : STORES) {
      const { figures, violations, isComplete } = await torture({
        store,
        seed: values.seed,
        requests: Number(values.requests),
        kills: Number(values.kills),
        maxMinutes: Number(values.minutes),
        isUnfenced: values.unfenced,
      });
      console.log({ ...figures, violations: violations.length });
      for (const violation of violations.slice(0, 10)) console.log(JSON.stringify(violation));
      if (!isComplete)
        console.log('It stopped before it had made the requests and kills asked for.');
      if (violations.length > 0 || !isComplete) process.exitCode = 1;
    }
  } finally {
    await servers.stop();
  }
}

main();
