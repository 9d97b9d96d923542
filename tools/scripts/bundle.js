'use strict';

// Joins the modules of `lib/` into a few files in `dist/`, since Node takes longer to find a hundred
// files than to run them. Each module keeps its own scope and its text, but for how it names another.

const fs = require('node:fs');
const path = require('node:path');
const { bin, exports: subpaths } = require('../../package.json');
const { ROOT } = require('./addon');

const DIST = path.join(ROOT, 'dist');
const RELATIVE_REQUIRE = /\brequire\('(\.[^']+)'\)/g;

/** The first that matches names a module's chunk. An app loads only the chunks that it uses. */
const CHUNKS = [
  [/^hosts\/fastify\/registration$/, 'core'],
  [/^(http\/|hosts\/(node\/|[^/]+$)|api\/guard).*/, 'http'],
  [/^(base\/(describe-by-class|is-stream)|drivers\/custom\/key-value)$/, 'http'],
  [/^drivers\/(memory|custom)\/.*/, 'core'],
  [/^(?:hosts|drivers)\/([^/]+)\/.*/, '$1'],
  [/^(cli|testing)\/.*/, '$1'],
  [/.+/, 'core'],
];

/** Those that are not `api/` and their own name. Each keeps its own file, where ESM finds its names. */
const SOURCE_OF_ENTRY = { oncekey: 'cli/oncekey', testing: 'testing/index' };

/** It is passed from chunk to chunk, so that one copy of the package outlasts `jest.resetModules()`. */
const LOADER = `const loaded = new Map();

exports.__load = function load(name, chunk) {
  if (!loaded.has(name)) {
    const module = { exports: {} };
    chunk()[name](module, load);
    loaded.set(name, module.exports);
  }
  return loaded.get(name);
};
`;

function chunkOf(name) {
  const [pattern, chunk] = CHUNKS.find(([it]) => it.test(name));
  return name.replace(pattern, chunk);
}

/** `reach` gives the code with which the file that will hold it gets at a chunk. */
function sourceOf(name, reach) {
  const source = fs.readFileSync(path.join(ROOT, 'lib', `${name}.js`), 'utf8');
  return source.replace(RELATIVE_REQUIRE, (_, relative) => {
    const other = path.posix.join(name, '..', relative);
    return `__load('${other}', () => ${reach(chunkOf(other))})`;
  });
}

/** V8 compiles a function in parentheses as it meets it, and so reads it once and not twice. */
function definitionOf(name) {
  const reach = (chunk) => (chunk === chunkOf(name) ? 'exports' : `require('./${chunk}.js')`);
  return `exports['${name}'] = (function (module, __load) {\n${sourceOf(name, reach)}});\n`;
}

/** A process that is loading the file meanwhile sees it whole. */
function write(name, text) {
  const file = path.join(DIST, name);
  if (fs.existsSync(file) && fs.readFileSync(file, 'utf8') === text) return;
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(`${file}.${process.pid}`, text, { mode: text.startsWith('#!') ? 0o755 : 0o644 });
  fs.renameSync(`${file}.${process.pid}`, file);
}

function bundle() {
  const published = [bin.oncekey, ...Object.values(subpaths).flatMap((it) => it.default ?? [])];
  const modules = new Set(
    fs
      .readdirSync(path.join(ROOT, 'lib'), { recursive: true })
      .filter((file) => file.endsWith('.js'))
      .map((file) => file.slice(0, -'.js'.length).replaceAll(path.sep, '/'))
      .sort(),
  );
  for (const entry of published.map((file) => path.basename(file, '.js'))) {
    const name = SOURCE_OF_ENTRY[entry] ?? `api/${entry}`;
    const prelude = "$& const { __load } = require('./chunks/core.js');";
    const source = sourceOf(name, (chunk) => `require('./chunks/${chunk}.js')`);
    write(`${entry}.js`, source.replace("'use strict';", prelude));
    modules.delete(name);
  }
  // As deep as `lib/base`, which finds the binary from its own directory.
  for (const chunk of new Set([...modules].map(chunkOf))) {
    const members = [...modules].filter((name) => chunkOf(name) === chunk);
    write(
      `chunks/${chunk}.js`,
      [chunk === 'core' ? LOADER : '', ...members.map(definitionOf)].join('\n'),
    );
  }
}

module.exports = { bundle };

if (require.main === module) bundle();
