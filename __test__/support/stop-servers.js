'use strict';

module.exports = () => globalThis.servers.stop();
