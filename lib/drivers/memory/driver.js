'use strict';

const native = require('../../base/native');
const { checkOptions, is } = require('../../base/options');
const { BuiltInAdapter, driverOf } = require('../../api/built-in-adapter');
const { fromCore } = require('../contract');
const { recordStore } = require('../../api/record-store');

/** @import { MemoryAdapterOptions, MemoryStore, MemoryStoreOptions } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Driver, Op } from '../contract' */

const DEFAULT_MAX_BYTES = 2 ** 30;
const DEFAULT_MAX_ENTRIES = 10_000;

/** @implements {Driver} */
class MemoryDriver {
  /** @type {Layout} */
  layout = { table: '', naming: 'joined' };

  /** @param {MemoryAdapterOptions & MemoryStoreOptions} options */
  constructor({ maxBytes = DEFAULT_MAX_BYTES, maxEntries, ttlMs, onEvent }) {
    const [id, keeper] = native.openMemory(maxBytes, maxEntries);
    this.id = id;
    // The records are freed when this is collected.
    this.keeper = keeper;
    this.ttlMs = ttlMs;
    this.onEvent = onEvent;
  }

  /** @param {Op} op */
  run(op) {
    const reply = fromCore(JSON.parse(native.memoryApply(this.id, JSON.stringify(op))));
    if (reply instanceof Error) throw reply;
    return reply;
  }

  cleanup() {
    return native.memorySweep(this.id);
  }
}

class MemoryAdapter extends BuiltInAdapter {
  /** @param {MemoryAdapterOptions} [options] */
  constructor(options = {}) {
    checkOptions('MemoryAdapter', options, { maxBytes: is.count });
    super(new MemoryDriver(options));
  }

  get size() {
    return native.memorySize(/** @type {MemoryDriver} */ (driverOf(this)).id);
  }
}

/**
 * @param {MemoryStoreOptions} [options]
 * @returns {MemoryStore}
 */
function memoryStore(options = {}) {
  const rules = { maxEntries: is.count, ttlMs: is.duration, onEvent: is.function };
  checkOptions('memoryStore', options, rules);
  const { maxEntries = DEFAULT_MAX_ENTRIES, ttlMs, onEvent } = options;
  const driver = new MemoryDriver({ maxEntries, ttlMs, onEvent });
  return Object.assign(
    recordStore(driver, (op) => driver.run(op)),
    { _resetForTest: () => native.memoryClear(driver.id) },
  );
}

module.exports = { MemoryAdapter, MemoryDriver, memoryStore };
