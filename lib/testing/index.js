'use strict';

const { checkArgument, checkOptions, is } = require('../base/options');
const { OPTIONAL } = require('./optional');
const { Probe } = require('./probe');
const { REQUIRED } = require('./required');
const { STEPS } = require('./steps');

/** @type {typeof import('../../types/testing').conformanceCases} */
function conformanceCases(createAdapter, options = {}) {
  checkArgument('conformanceCases: createAdapter', createAdapter, is.function);
  checkOptions('conformanceCases', options, { tickMs: is.timeout, secret: is.secret });
  return [...REQUIRED, ...OPTIONAL, ...STEPS].map(({ name, needs = [], check }) => ({
    name,
    async run() {
      const adapter = /** @type {any} */ (await createAdapter());
      if (!needs.every((method) => adapter[method])) return false;
      await check(new Probe(adapter, options.tickMs ?? 150, options.secret));
      return true;
    },
  }));
}

/** @type {typeof import('../../types/testing').checkAdapter} */
async function checkAdapter(createAdapter, options) {
  /** @type {{ passed: string[], notApplicable: string[] }} */
  const report = { passed: [], notApplicable: [] };
  const errors = [];
  for (const { name, run } of conformanceCases(createAdapter, options)) {
    try {
      report[(await run()) ? 'passed' : 'notApplicable'].push(name);
    } catch (cause) {
      errors.push(new Error(name, { cause }));
    }
  }
  if (errors.length === 0) return report;
  const broken = errors.map(({ message }) => `\n- ${message}`).join('');
  throw new AggregateError(errors, `The adapter breaks these rules:${broken}`);
}

module.exports = { checkAdapter, conformanceCases };
