'use strict';

/** @import { Socket } from 'node:net' */

/**
 * If a handler throws after it has answered, Express destroys the socket, trusting that the answer
 * has left. While an answer is held back for its save, that has to wait.
 */
class SocketHold {
  #holds = 0;
  #isDestroyWanted = false;
  #destroy;

  /** @param {Socket} socket */
  constructor(socket) {
    const destroy = socket.destroy.bind(socket);
    this.#destroy = destroy;
    socket.destroy = (error) => {
      if (this.#holds === 0 || error) return destroy(error);
      this.#isDestroyWanted = true;
      return socket;
    };
  }

  begin() {
    this.#holds++;
  }

  end() {
    if (--this.#holds === 0 && this.#isDestroyWanted) this.#destroy();
  }
}

/** @type {WeakMap<Socket, SocketHold>} */
const holds = new WeakMap();

/** @param {Socket} socket */
function holdSocket(socket) {
  let hold = holds.get(socket);
  if (!hold) holds.set(socket, (hold = new SocketHold(socket)));
  hold.begin();
  return hold;
}

module.exports = { holdSocket };
