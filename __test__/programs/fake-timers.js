'use strict';

// Makes its first store under node:test's fake timers, and uses another once they are gone.

const { mock } = require('node:test');
const { SqliteAdapter, createIdempotencyStore } = require('../..');
const { childSettings } = require('../support/child');

const { path } = childSettings();
const newStore = () =>
  createIdempotencyStore({ adapter: new SqliteAdapter({ path, seal: false }) });

mock.timers.enable();
newStore();
mock.timers.reset();
newStore()
  .execute({ key: 'k' }, () => 'paid')
  .then(({ value }) => process.send({ value }));
