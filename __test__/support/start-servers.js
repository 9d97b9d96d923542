'use strict';

module.exports = async () => {
  globalThis.servers = await require('./servers').startServers();
};
