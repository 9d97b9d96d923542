'use strict';

// Ways to break the engine, to show that the simulation notices. Each edits one file as it loads.

const Module = require('node:module');

const BREAKAGES = {
  'no fence': ['engine/reserver.js', 'this.#records.newToken()', "'same'"],
  'no lease check before the start': [
    'engine/run.js',
    'this.#isLeaseFresh() ? void',
    'true ? void',
  ],
  'no second check after a renewal': [
    'api/store.js',
    ') await confirming;',
    ') { await confirming; run.reservation.leaseEndsAt = engine.clock.now() + records.leaseMs; }',
  ],
  'a release after a lost save': [
    'engine/write.js',
    'isSave(call) ? driver.complete(call)',
    'isSave(call) && attempt === 1 ? driver.complete(call)',
  ],
  'a takeover that is not flagged': [
    'engine/reserver.js',
    'recovered: recovered === true',
    'recovered: false',
  ],
  'keep() is ignored': ['engine/run.js', 'this.#choice = choice;', ''],
  'no renewal': ['engine/lease.js', 'canExtend && isDue &&', 'false &&'],
  'lost reservations are not given back': [
    'engine/reserver.js',
    'if (token === undefined ||',
    'if (true ||',
  ],
  'the answer leaves before its save': [
    'api/store.js',
    'settling && (await settling)',
    'undefined',
  ],
  'a save is taken to have committed': [
    'engine/commit.js',
    "if (typeof fate === 'object') this.#committed = /** @type {Save} */ (fate);",
    'this.#committed = this.#saves[0];',
  ],
  'a lease is renewed for ever': ['engine/lease.js', 'startedAt + maxRunMs', 'Infinity'],
};

/** Call it before the engine is loaded. */
function breakEngine(name) {
  const [file, sound, broken] = BREAKAGES[name];
  const path = require.resolve(`../../lib/${file}`);
  const { _compile: compile } = Module.prototype;
  Module.prototype._compile = function (source, filename, ...rest) {
    if (filename !== path) return compile.call(this, source, filename, ...rest);
    if (!source.includes(sound)) throw new Error(`lib/${file} no longer has: ${sound}`);
    return compile.call(this, source.replace(sound, broken), filename, ...rest);
  };
}

module.exports = { BREAKAGES, breakEngine };
