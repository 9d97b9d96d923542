'use strict';

// Holds a database's write lock until it is killed.

const Database = require('better-sqlite3');
const { childSettings } = require('../support/child');

globalThis.db = new Database(childSettings().file).exec('BEGIN IMMEDIATE');
process.send('locked');
