'use strict';

const { clearTimeout, setTimeout } = require('../../base/timers');

/** @import { Client, Duplicate } from './client' */

/** A duplicate of the user's client, which closes without failing the calls that it carries. */
class Standby {
  /** @type {'connecting' | 'ready' | 'retired'} */
  state = 'connecting';
  /** Unanswered, and still within their deadlines. */
  calls = 0;
  #isClosed = false;
  #duplicate;
  #onClose;

  /**
   * @param {Duplicate} duplicate
   * @param {(standby: Standby) => void} onClose
   */
  constructor(duplicate, onClose) {
    this.#duplicate = duplicate;
    this.#onClose = onClose;
  }

  /**
   * A call that runs out of time retires it, as does a connection that will not be made again.
   * @template T
   * @param {(client: Client) => Promise<T>} send
   * @param {number} timeoutMs
   */
  async run(send, timeoutMs) {
    let isLate = false;
    const onLate = () => {
      isLate = true;
      this.calls--;
      this.retire();
    };
    const timer = setTimeout(onLate, timeoutMs).unref();
    this.calls++;
    try {
      return await send(this.#duplicate.client);
    } catch (error) {
      if (/client is closed/i.test(String(error))) this.retire();
      throw error;
    } finally {
      clearTimeout(timer);
      if (!isLate && --this.calls === 0 && this.state === 'retired') this.close();
    }
  }

  /** On a Cluster one silent node makes a call late, while those to other nodes are on their way. */
  retire() {
    this.state = 'retired';
    if (this.calls === 0) this.close();
  }

  close() {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.state = 'retired';
    this.#onClose(this);
    this.#duplicate.close();
  }
}

module.exports = { Standby };
