'use strict';

module.exports = async () => {
  globalThis.servers = await require('../../harness/servers').startServers();
};
