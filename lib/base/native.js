'use strict';

const path = require('node:path');

/** The platform, as binaries are named. */
function platform() {
  const base = `${process.platform}-${process.arch}`;
  if (process.platform === 'win32') return `${base}-msvc`;
  if (process.platform !== 'linux') return base;
  return `${base}-${usesGlibc() ? 'gnu' : 'musl'}`;
}

function usesGlibc() {
  const report = /** @type {any} */ (process.report);
  const { excludeNetwork } = report;
  // Otherwise the report looks up the name of every open socket's peer.
  report.excludeNetwork = true;
  const { header } = report.getReport();
  report.excludeNetwork = excludeNetwork;
  return 'glibcVersionRuntime' in header;
}

/** @returns {typeof import('../../native/binding')} */
function load() {
  const name = platform();
  try {
    return require(path.join(__dirname, '..', '..', 'native', `oncekey.${name}.node`));
  } catch (cause) {
    const message =
      `oncekey could not load its binary for ${name}. If you bundle, leave oncekey out: ` +
      'add it to "serverExternalPackages" in Next.js, "external" in esbuild, or "externals" in ' +
      'webpack. Otherwise reinstall it. On a platform with no prebuilt binary, install Rust, run ' +
      '"npm install && npm pack" in a clone of oncekey, and install that tarball.';
    throw Object.assign(new Error(message, { cause }), { code: 'IDEMPOTENCY_BINARY_MISSING' });
  }
}

module.exports = load();
