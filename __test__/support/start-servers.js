'use strict';

const os = require('node:os');

module.exports = async () => {
  require('./bundle-first')();
  globalThis.servers = await require('./servers').startServers();
  // The workers inherit this. Busy tests then leave the servers the CPU to answer the others in time.
  os.setPriority(Math.min(os.getPriority() + 8, os.constants.priority.PRIORITY_LOW));
};
