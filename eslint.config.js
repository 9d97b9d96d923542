'use strict';

const js = require('@eslint/js');
const globals = require('globals');

/** The folders of `lib/`. Each imports only from those after it. */
const LAYERS = ['cli', 'testing', 'api', 'hosts', 'http', 'engine', 'drivers', 'base'];

/** The folders whose code runs for each request. */
const PER_REQUEST = ['api', 'hosts', 'http', 'engine'];

const LONG_LIVED_METHOD = {
  selector: 'AssignmentExpression[left.type="MemberExpression"] > :function.right',
  message: 'This keeps its request from the young collector. Wrap it in shortLived().',
};

/** Refuses a `require` of the folders above `layer`, and of the package's entry points. */
function importRule(layer, at) {
  // A selector's pattern cannot hold a slash, so that is \x2F.
  const above = [...LAYERS.slice(0, at), 'testing', 'index', 'lib'].join('|');
  const upwards = `/^(\\.\\.\\x2F)+((${above})(\\x2F|\\.js$|$)|\\.\\.$)/`;
  return {
    selector: `CallExpression[callee.name="require"] > Literal[value=${upwards}]`,
    message: `Imports in lib/ point one way: ${LAYERS.join(' > ')}.`,
  };
}

function configOf(layer, at) {
  const refused = [importRule(layer, at)];
  if (PER_REQUEST.includes(layer)) refused.push(LONG_LIVED_METHOD);
  return { files: [`lib/${layer}/**`], rules: { 'no-restricted-syntax': ['error', ...refused] } };
}

module.exports = [
  { ignores: ['dist', 'native', 'target'] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: {
      eqeqeq: 'error',
      'no-unused-vars': ['error', { argsIgnorePattern: '^_', varsIgnorePattern: '^_' }],
      'prefer-const': ['error', { destructuring: 'all' }],
    },
  },
  { files: ['**/*.js'], languageOptions: { sourceType: 'commonjs' } },
  ...LAYERS.map(configOf),
  {
    files: ['lib/**'],
    ignores: ['lib/base/timers.js'],
    rules: { 'no-restricted-modules': ['error', 'node:timers', 'node:timers/promises'] },
  },
  {
    // The engine gets these from its clock, so that a simulation can own them.
    files: ['lib/engine/**'],
    rules: {
      'no-restricted-modules': ['error', 'node:perf_hooks', 'node:timers', '../base/timers'],
      'no-restricted-globals': [
        'error',
        'performance',
        'setImmediate',
        'setInterval',
        'setTimeout',
      ],
      'no-restricted-properties': [
        'error',
        { object: 'Date', property: 'now' },
        { object: 'Math', property: 'random' },
      ],
    },
  },
  { files: ['__test__/**'], languageOptions: { globals: globals.jest } },
];
