'use strict';

// Refuses a release unless `native/` has a binary for every target, and the tag is its version.

const fs = require('node:fs');
const path = require('node:path');
const { parseTriple } = require('@napi-rs/cli');
const { napi, version } = require('../../package.json');

const faults = napi.targets
  .map((target) => `${napi.binaryName}.${parseTriple(target).platformArchABI}.node`)
  .filter((name) => !fs.existsSync(path.join(__dirname, '../..', 'native', name)))
  .map((name) => `${name} is missing`);

const { GITHUB_REF_TYPE: refType, GITHUB_REF_NAME: tag } = process.env;
if (refType === 'tag' && tag !== `v${version}`) faults.push(`The tag ${tag} is not v${version}`);

for (const fault of faults) console.error(fault);
process.exitCode = faults.length > 0 ? 1 : 0;
