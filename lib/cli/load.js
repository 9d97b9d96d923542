'use strict';

const { createRequire } = require('node:module');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { withDeadline } = require('../base/clock');
const { couldNot, misused } = require('./exit');

/** @import { IdempotencyStore } from '../../index' */

/** A module may wait for its client, which may go on connecting for ever. */
const LOAD_TIMEOUT_MS = 10_000;

/** @param {any} it */
const isStore = (it) =>
  ['execute', 'list', 'check'].every((name) => typeof it?.[name] === 'function');

/** @param {string} given */
function fileOf(given) {
  try {
    return createRequire(__filename).resolve(path.resolve(given));
  } catch {
    throw misused(`There is no module at ${path.resolve(given)}`);
  }
}

/** @param {string} file */
async function defaultExportOf(file) {
  const exported = await (await import(pathToFileURL(file).href)).default;
  // TypeScript's CommonJS output has it one level down.
  return isStore(exported) ? exported : exported?.default;
}

/**
 * The store that the app's own module exports.
 * @param {string} given
 * @returns {Promise<IdempotencyStore>}
 */
async function loadStore(given) {
  const file = fileOf(given);
  const store = await withDeadline(defaultExportOf(file), LOAD_TIMEOUT_MS).catch((error) => {
    if (error?.code === 'TIMEOUT') {
      throw couldNot(`${given} was still loading after 10 s. Is its store out of reach?`);
    }
    throw couldNot(`${given} failed to load: ${error?.message || error?.code || error}`);
  });
  if (isStore(store)) return store;
  throw misused(
    `${given} exports no store. Its default export (module.exports) must be what ` +
      'createIdempotencyStore() gives',
  );
}

module.exports = { loadStore };
