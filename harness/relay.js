'use strict';

const { once } = require('node:events');
const net = require('node:net');
const { HOST } = require('./servers');

/** Stands between a client and a server on loopback, to delay and cut their connections. */
class Relay {
  /** Each way. */
  delayMs = 0;
  #isDown = false;
  #sockets = new Set();
  #trap;
  #server;

  static async to(port) {
    const relay = new Relay();
    relay.#server = net.createServer({ noDelay: true }, (client) => relay.#join(client, port));
    await once(relay.#server.listen(0, HOST), 'listening');
    relay.port = relay.#server.address().port;
    return relay;
  }

  #join(client, port) {
    if (this.#isDown) return void client.on('error', () => {}).destroy();
    const server = net.connect({ host: HOST, port, noDelay: true });
    let losesReply = false;
    const cut = () => [client, server].forEach((socket) => socket.destroy());
    this.#forward(client, server, (data) => {
      if (!this.#trap?.pattern.test(data.toString('latin1'))) return true;
      const { loses } = this.#trap;
      this.#trap = undefined;
      losesReply = loses === 'reply';
      return losesReply || cut();
    });
    this.#forward(server, client, () => !losesReply || cut());
  }

  #forward(from, to, admits) {
    let queue = Promise.resolve();
    const inOrder = (action) => {
      const { delayMs } = this;
      const due = delayMs > 0 && new Promise((resolve) => setTimeout(resolve, delayMs));
      queue = queue.then(() => due).then(action);
    };
    this.#sockets.add(from);
    from.on('data', (data) => admits(data) && inOrder(() => to.write(data)));
    from.on('error', () => {});
    from.on('close', () => {
      this.#sockets.delete(from);
      inOrder(() => to.destroySoon());
    });
  }

  /** Cuts the next connection that sends `pattern`, losing that `'request'` or its `'reply'`. */
  cutOn(pattern, loses) {
    this.#trap = { pattern, loses };
  }

  get isTrapSet() {
    return this.#trap !== undefined;
  }

  cut() {
    for (const socket of this.#sockets) socket.destroy();
  }

  down() {
    this.#isDown = true;
    this.cut();
  }

  up() {
    this.#isDown = false;
  }

  async close() {
    this.down();
    await once(this.#server.close(), 'close');
  }
}

module.exports = { Relay };
