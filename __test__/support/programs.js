'use strict';

const { Child } = require('./child');
const { defer } = require('.');

/** Starts a program of `../programs`, and waits for its first message, which becomes `report`. */
async function start(name, settings, { fileBlocks, heapMib } = {}) {
  const limited = fileBlocks && {
    execPath: '/bin/sh',
    execArgv: ['-c', `ulimit -f ${fileBlocks}; exec "$0" "$@"`, process.execPath],
  };
  const execArgv = heapMib ? [`--max-old-space-size=${heapMib}`] : [];
  const options = { execArgv, ...limited };
  const child = new Child(require.resolve(`../programs/${name}`), settings, options);
  defer(() => child.kill());
  return Object.assign(child, { report: await child.next() });
}

module.exports = { start };
