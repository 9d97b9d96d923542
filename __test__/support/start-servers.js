'use strict';

module.exports = async () => {
  require('./bundle-first')();
  globalThis.servers = await require('./servers').startServers();
};
