'use strict';

const fs = require('node:fs');
const path = require('node:path');

/** The platform, as binaries are named. */
function platform() {
  const base = `${process.platform}-${process.arch}`;
  if (process.platform === 'win32') return `${base}-msvc`;
  if (process.platform !== 'linux') return base;
  return `${base}-${usesGlibc() ? 'gnu' : 'musl'}`;
}

/** @param {string} name */
function firstPageOf(name) {
  const [file, page] = [fs.openSync(name, 'r'), Buffer.alloc(4096)];
  try {
    fs.readSync(file, page);
    return page;
  } finally {
    fs.closeSync(file);
  }
}

/** Node's own executable names its loader in its first page. */
function usesGlibc() {
  try {
    const start = firstPageOf(process.execPath);
    if (start.includes('/ld-musl-')) return false;
    if (start.includes('/ld-linux')) return true;
  } catch {
    // The permission model can refuse that.
  }
  return reportsGlibc();
}

/** This takes some milliseconds, and waits for every busy worker thread. */
function reportsGlibc() {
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
