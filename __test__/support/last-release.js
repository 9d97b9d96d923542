'use strict';

// A copy of the last release, built from git history, for upgrade tests and benchmarks.

const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const { ROOT, TARGET, buildAddon } = require('../../tools/scripts/addon');

const COMMIT = '982ab89';

function edit(file, change) {
  fs.writeFileSync(file, change(fs.readFileSync(file, 'utf8')));
}

function archive() {
  try {
    return execFileSync('git', ['archive', COMMIT], { cwd: ROOT, maxBuffer: Infinity });
  } catch (cause) {
    throw new Error(
      `Upgrades CANNOT BE TESTED: this checkout lacks the last release, commit ${COMMIT}. ` +
        'Run "git fetch --unshallow", or name a built copy in ONCEKEY_LAST_RELEASE.',
      { cause },
    );
  }
}

function unpack(directory) {
  execFileSync('tar', ['-x', '-C', directory, '--exclude=__test__'], { input: archive() });
  // Under one name, cargo would take either crate's output for the other's.
  for (const file of ['Cargo.toml', 'Cargo.lock']) {
    edit(path.join(directory, file), (text) =>
      text.replace('name = "oncekey"', `name = "oncekey-${COMMIT}"`),
    );
  }
}

/**
 * The directory of the package, built at the first call. The `'dev'` profile is quick to build, and
 * `'release'` is for measuring. ONCEKEY_LAST_RELEASE names a ready build to use for both.
 */
function lastRelease(profile = 'dev') {
  if (process.env.ONCEKEY_LAST_RELEASE) return path.resolve(process.env.ONCEKEY_LAST_RELEASE);
  const directory = path.join(TARGET, 'last-release', `${COMMIT}-${profile}`);
  if (fs.existsSync(directory)) return directory;

  // It gets its name only when it is whole, so a build that was interrupted is never used.
  fs.mkdirSync(path.dirname(directory), { recursive: true });
  const draft = fs.mkdtempSync(`${directory}-`);
  try {
    unpack(draft);
    buildAddon({ crate: draft, into: draft, profile });
    if (!fs.existsSync(directory)) fs.renameSync(draft, directory);
  } finally {
    fs.rmSync(draft, { recursive: true, force: true });
  }
  return directory;
}

module.exports = { lastRelease };

if (require.main === module) lastRelease(process.argv[2]);
