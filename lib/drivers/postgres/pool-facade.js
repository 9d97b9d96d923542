'use strict';

/** pg's default. */
const ASSUMED_SIZE = 10;

/** Stands in for `PostgresPool` on an object that forwards to a pg Pool and hides its state. */
class PoolFacade {
  #pool;

  /** @param {any} pool */
  constructor(pool) {
    this.#pool = pool;
  }

  /** @returns {number} */
  get size() {
    return this.#pool.options?.max ?? ASSUMED_SIZE;
  }

  /** @param {() => void} send */
  whenReady = (send) => send();

  /** @returns {Promise<any>} */
  async connect() {
    return this.#pool.connect();
  }

  /**
   * @param {string} text
   * @param {unknown[]} values
   * @returns {Promise<import('./pool').Result>}
   */
  query(text, values) {
    return this.#pool.query(text, values);
  }
}

module.exports = { PoolFacade };
