'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { failure, storeUnavailable } = require('../base/errors');
const { randomBytes } = require('../base/native');
const { checkOptions, is } = require('../base/options');

const FILE_NAME = 'oncekey.key';
const PREFIX = 'oncekey-vault-1:';
const CONTENT = new RegExp(`^${PREFIX}([A-Za-z0-9+/]{43}=)\\s*$`);

/** @type {Buffer | undefined} */
let secret;
/** @type {Buffer | undefined} For stores made before `init`, which a later `init` must not change. */
let firstSecret;

/**
 * Writes the key under another name and links it into place, so that the file appears whole and
 * only one of several racing processes makes it.
 * @param {string} file
 */
async function create(file) {
  const directory = path.dirname(file);
  const draft = `${file}.${randomBytes(16).toString('hex')}`;
  await fs.promises.mkdir(directory, { recursive: true, mode: 0o700 });
  try {
    const content = `${PREFIX}${randomBytes(32).toString('base64')}\n`;
    await fs.promises.writeFile(draft, content, { mode: 0o600, flag: 'wx', flush: true });
    await fs.promises.link(draft, file).catch((error) => {
      if (error.code !== 'EEXIST') throw error;
    });
  } finally {
    await fs.promises.rm(draft, { force: true });
  }
  // Records must not outlive their key in a power cut. Windows cannot sync a directory.
  if (process.platform !== 'win32') {
    const handle = await fs.promises.open(directory);
    await handle.sync().finally(() => handle.close());
  }
}

/** @param {string} file */
async function load(file) {
  const content = await fs.promises.readFile(file, 'utf8').catch(async (error) => {
    if (error.code !== 'ENOENT') throw error;
    await create(file);
    return fs.promises.readFile(file, 'utf8');
  });
  const encoded = CONTENT.exec(content)?.[1];
  if (!encoded) throw failure(`${file} is damaged. Restore it from a backup`, 'VAULT_DAMAGED');
  return Buffer.from(encoded, 'base64');
}

/** @type {typeof import('../../index').vault} */
const vault = {
  async init(options) {
    checkOptions('vault.init', options, { dataDir: is.text }, ['dataDir']);
    secret = await load(path.resolve(options.dataDir, FILE_NAME)).catch((error) => {
      throw storeUnavailable(error);
    });
    firstSecret ??= secret;
  },
};

module.exports = { firstVaultSecret: () => firstSecret, vault, vaultSecret: () => secret };
