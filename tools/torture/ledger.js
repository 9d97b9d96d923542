'use strict';

// The record of side effects, which no store can undo: a directory with a file of JSON lines for
// each server. A kill can cut a write short, and in a shared file that would spoil the next line.

const fs = require('node:fs');
const path = require('node:path');

/** Gives the function with which `server` adds an entry. */
function openLedger(directory, server) {
  const file = fs.openSync(path.join(directory, server), 'a');
  return (entry) => fs.appendFileSync(file, `${JSON.stringify(entry)}\n`);
}

/** Text after a file's last newline is a write that never returned, so it is no entry. */
const readLedger = (directory) =>
  fs
    .readdirSync(directory)
    .flatMap((name) => fs.readFileSync(path.join(directory, name), 'utf8').split('\n').slice(0, -1))
    .map((line) => JSON.parse(line));

module.exports = { openLedger, readLedger };
