'use strict';

const { UNAVAILABLE } = require('./records');

/** @import { Engine } from './engine' */
/** @import { Answer } from './records' */
/** @import { Run } from './run' */

/** A key that is saved as result-unavailable, for an answer to replace if one still comes. */
class Placeholder {
  /** @type {Promise<string | undefined>} Undefined if the run had lost its key. */
  #record;
  #engine;
  #run;

  /**
   * @param {Engine} engine
   * @param {Run} run
   * @param {(isFenced: boolean) => void} onSaved
   */
  constructor(engine, run, onSaved) {
    this.#engine = engine;
    this.#run = run;
    const call = engine.writer.prepare(run.reservation, UNAVAILABLE);
    this.#record = new Promise((resolve) => {
      engine.writer.savePrepared(run.reservation, call, (isFenced) => {
        onSaved(isFenced);
        resolve(isFenced ? undefined : call.record);
      });
    });
  }

  /** @param {Answer} answer It waits no longer than `storeTimeoutMs`, and never rejects. */
  async replaceWith(answer) {
    const run = this.#run;
    const replacing = this.#record.then((record) =>
      record ? run.replace(record, answer) : undefined,
    );
    await this.#engine.backend.inTime(replacing).catch(() => {
      run.request.events.alert('idempotency.save_failed', run.request, 'TIMEOUT');
    });
  }
}

module.exports = { Placeholder };
