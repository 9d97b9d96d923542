'use strict';

// Ways to break the engine, to show that the simulation notices. Each edits one file as it loads.

const Module = require('node:module');

const BREAKAGES = {
  'no fence': ['engine/reserver.js', '= this.newToken()', "= 'same'"],
  'no lease check before the start': [
    'engine/run.js',
    'if (!this.lease.isFresh) return',
    'if (false) return',
  ],
  'no second check after a renewal': [
    'api/store.js',
    ') await confirming;',
    ') { await confirming; run.reservation.leaseEndsAt = engine.clock.now() + backend.leaseMs; }',
  ],
  'a release after a lost save': [
    'engine/save.js',
    'if (await this.#writer.complete(this.#reservation, call))',
    "if (await this.#writer.backend.driver[this.#attempts > 1 ? 'release' : 'complete'](call))",
  ],
  'a takeover that is not flagged': [
    'engine/reserver.js',
    'reservation.recovered = recovered === true;',
    '',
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
    'engine/sent-saves.js',
    "if (typeof fate === 'object') this.committed = /** @type {Save} */ (fate);",
    'this.committed = this.all[0];',
  ],
  'a lease is renewed for ever': [
    'engine/lease.js',
    'this.startedAt + this.#engine.maxRunMs',
    'Infinity',
  ],
  'a refused answer leaves its key reserved': [
    'engine/save.js',
    'this.#attempts === 1 ||',
    'true ||',
  ],
  'requests are kept': [
    'engine/engine.js',
    'let found;',
    '(this.kept ??= []).push(request); let found;',
  ],
  'a step starts before that is stored': [
    'engine/steps.js',
    'let isOwner = await this.#store();',
    'let isOwner = true;',
  ],
  'no lease check before a step': ['engine/steps.js', 'isOwner && !lease.isFresh', 'false'],
  'a step resolves before its result is stored': [
    'engine/steps.js',
    'if (this.#journal.isUnstored(name)) await',
    'if (false) await',
  ],
  'a failure frees a key with steps': [
    'engine/run.js',
    'return this.#steps?.holdKey',
    'return false',
  ],
  'a key is interrupted while a step runs': [
    'engine/run.js',
    'if (!this.#steps?.running)',
    'if (true)',
  ],
  "a sibling erases a step's commit": [
    'engine/journal.js',
    'if (draft) this.core.merge(draft);',
    '',
  ],
  'a blocked loop uses up a deadline': ['base/clock.js', 'const SLICES = 8', 'const SLICES = 1'],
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
