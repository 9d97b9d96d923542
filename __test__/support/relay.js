'use strict';

const { once } = require('node:events');
const net = require('node:net');
const { HOST } = require('./processes');

const ignore = () => {};

/** A client's connection to the relay, and the relay's own to the server. */
class Link {
  sockets = [];
  /** Nothing passes, not even the close of either end. */
  isSilent = false;
  /** Bytes are missing from the stream, so neither end could make sense of the rest. */
  hasLostData = false;
  cutsAtReply = false;

  /** Holds a socket until the link is cut. */
  add(socket) {
    this.sockets.push(socket.on('error', ignore));
    return socket;
  }

  cut() {
    for (const socket of this.sockets) socket.destroy();
  }
}

/** Stands between a client and a server on loopback, to delay, drop and cut their traffic. */
class Relay {
  /** Each way. */
  delayMs = 0;
  /** How many connections clients have opened, in all. */
  connections = 0;
  #target;
  /** @type {'up' | 'down' | 'silent' | 'losing replies'} */
  #state = 'up';
  #links = new Set();
  #stall;
  #trap;
  #cue;
  #server;

  static async to(port) {
    const relay = new Relay();
    relay.#target = port;
    const options = { noDelay: true, allowHalfOpen: true };
    relay.#server = net.createServer(options, (client) => relay.#join(client));
    await once(relay.#server.listen(0, HOST), 'listening');
    relay.port = relay.#server.address().port;
    return relay;
  }

  #join(client) {
    this.connections++;
    const link = new Link();
    link.add(client);
    if (this.#state === 'down') return link.cut();
    this.#links.add(link);
    if (this.#state === 'silent') {
      link.isSilent = link.hasLostData = true;
      return void client.resume();
    }
    const server = link.add(net.connect({ host: HOST, port: this.#target, noDelay: true }));
    client.on('data', (data) => this.#takeCue(data));
    this.#forward(link, client, server, 'requests', (data) => this.#admitsRequest(link, data));
    this.#forward(link, server, client, 'replies', () => this.#admitsReply(link));
  }

  #takeCue(data) {
    const cue = this.#cue;
    if (!cue?.pattern.test(data.toString('latin1'))) return;
    this.#cue = undefined;
    cue.action();
  }

  #admitsRequest(link, data) {
    if (!this.#trap?.pattern.test(data.toString('latin1'))) return true;
    link.cutsAtReply = this.#trap.loses === 'reply';
    this.#trap = undefined;
    if (!link.cutsAtReply) link.cut();
    return link.cutsAtReply;
  }

  #admitsReply(link) {
    if (link.cutsAtReply) link.cut();
    return !link.cutsAtReply && this.#state !== 'losing replies';
  }

  #forward(link, from, to, direction, admits) {
    let queue = Promise.resolve();
    const inOrder = (action) => {
      const { delayMs } = this;
      const due = delayMs > 0 && new Promise((resolve) => setTimeout(resolve, delayMs));
      const resumed = this.#stall?.directions.includes(direction) && this.#stall.ended;
      queue = queue.then(() => (resumed ? resumed.then(() => due) : due)).then(action);
    };
    from.on('data', (data) => {
      if (!link.isSilent && admits(data)) inOrder(() => to.write(data));
      else link.hasLostData = true;
    });
    const passClose = () => {
      if (link.isSilent) link.hasLostData = true;
      else inOrder(() => to.destroySoon());
    };
    from.on('end', passClose).on('close', () => {
      passClose();
      if (to.destroyed) this.#links.delete(link);
    });
  }

  /** Calls `action` just before the next request that holds `pattern` is passed on. */
  before(pattern, action) {
    this.#cue = { pattern, action };
  }

  /** Cuts the next connection that sends `pattern`, losing that `'request'` or its `'reply'`. */
  cutOn(pattern, loses) {
    this.#trap = { pattern, loses };
  }

  /** How many connections their clients have not closed. */
  get openClients() {
    return [...this.#links].filter(({ sockets: [client] }) => client.readable).length;
  }

  get isTrapSet() {
    return this.#trap !== undefined;
  }

  /** Cuts the present connections. New ones work. */
  cut() {
    for (const link of this.#links) link.cut();
    this.#links.clear();
  }

  /** Cuts the present connections, and each new one, until `up`. */
  down() {
    this.#state = 'down';
    this.cut();
  }

  /** Swallows everything until `speak`. Old and new connections stay open. */
  silence() {
    this.#state = 'silent';
    this.silenceEstablished();
  }

  /** The present connections go dead without closing, as when a NAT forgets them. New ones work. */
  silenceEstablished() {
    for (const link of this.#links) link.isSilent = true;
  }

  /** Requests land, and their replies are dropped, until `up`. */
  loseReplies() {
    this.#state = 'losing replies';
  }

  /** Ends any of the four faults above. TCP never skips bytes, so a link that lost some is cut. */
  up() {
    this.#state = 'up';
    for (const link of this.#links) {
      link.isSilent = false;
      if (!link.hasLostData) continue;
      link.cut();
      this.#links.delete(link);
    }
  }

  speak() {
    this.up();
  }

  /** Holds all data, or only the `'requests'` or `'replies'`, until `resume` delivers it. */
  stall(direction) {
    this.resume();
    let end;
    const ended = new Promise((resolve) => (end = resolve));
    this.#stall = { directions: direction ? [direction] : ['requests', 'replies'], ended, end };
  }

  resume() {
    this.#stall?.end();
    this.#stall = undefined;
  }

  /** New connections go to `port`, as after a DNS change. The present ones stay where they are. */
  retarget(port) {
    this.#target = port;
  }

  async close() {
    this.down();
    this.resume();
    await once(this.#server.close(), 'close');
  }
}

module.exports = { Relay };
