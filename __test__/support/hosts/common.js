'use strict';

const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');

const TOKEN = 'open-sesame';

const isLoggedIn = (authorization) => authorization === `Bearer ${TOKEN}`;

/** The body as the handler gets it, or undefined if it is not valid. */
const validated = ({ amount }) =>
  Number.isFinite(Number(amount)) ? { amount: Number(amount) } : undefined;

/** Whether `work` ends in time. It goes on either way. */
const endsWithin = (ms, work) =>
  Promise.race([work.then(() => true), sleep(ms, false, { ref: false })]);

/** An entry point of this checkout, or of the copy of the package in the directory `library`. */
const entryOf = (name, library = path.join(__dirname, '../../..')) =>
  require(path.join(library, require(path.join(library, 'package.json')).exports[name].default));

module.exports = { TOKEN, endsWithin, entryOf, isLoggedIn, validated };
