'use strict';

const { setTimeout: sleep } = require('node:timers/promises');

const TOKEN = 'open-sesame';

const isLoggedIn = (authorization) => authorization === `Bearer ${TOKEN}`;

/** The body as the handler gets it, or undefined if it is not valid. */
const validated = ({ amount }) =>
  Number.isFinite(Number(amount)) ? { amount: Number(amount) } : undefined;

/** Whether `work` ends in time. It goes on either way. */
const endsWithin = (ms, work) =>
  Promise.race([work.then(() => true), sleep(ms, false, { ref: false })]);

module.exports = { TOKEN, endsWithin, isLoggedIn, validated };
