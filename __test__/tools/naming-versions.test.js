'use strict';

const fs = require('node:fs');
const { SETS } = require('../../tools/versions/sets');
const { VERSIONS: RUNTIMES } = require('../support/runtimes');
const { versionOf } = require('../support/versions');

const page = fs.readFileSync(require.resolve('../../docs/frameworks.md'), 'utf8');
const rows = [...page.matchAll(/^\| (.+?) +\| (\d[\d.]*)(?:–([\d.]+))? +\|$/gm)];

/** Every version of a package that some run has, also under an alias. */
function testedVersionsOf(name) {
  if (name === 'Node.js') return Object.keys(SETS);
  if (RUNTIMES[name.toLowerCase()]) return [RUNTIMES[name.toLowerCase()]];
  const ofSets = Object.values(SETS)
    .flatMap(Object.entries)
    .filter(([alias, spec]) => alias === name || spec.startsWith(`npm:${name}@`))
    .map(([, spec]) => spec.replace(/.*@/, ''));
  return [...ofSets, versionOf(name) ?? []].flat();
}

test("the manual's table has the oldest and the newest version that is tested", () => {
  expect(rows.length).toBeGreaterThan(20);
  for (const [, names, oldest, newest = oldest] of rows) {
    const tested = names.replaceAll('`', '').split(', ').flatMap(testedVersionsOf);
    tested.sort((a, b) => a.localeCompare(b, 'en', { numeric: true }));
    expect([names, oldest, newest]).toEqual([names, tested[0], tested.at(-1)]);
  }
});
