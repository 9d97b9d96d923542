'use strict';

// A store on a MongoDB client of the test's own, whose commands it can watch.

const { MongoAdapter } = require('../..');
const { defer, newPlace, open } = require('.');
const { mongoClient } = require('./mongo');
const { ports } = require('./servers');

function connect(options, port = ports().mongodb) {
  const client = mongoClient(port, options);
  defer(() => client.close());
  return client;
}

async function openOn(db, options) {
  const { name: collection } = await newPlace('mongodb');
  const adapter = new MongoAdapter(db, { collection });
  return { ...(await open('memory', { adapter, ...options })), adapter, collection };
}

/** What the driver throws for a command that it never sent. */
const unreachable = () => Object.assign(new Error(), { name: 'MongoServerSelectionError' });

module.exports = { connect, openOn, unreachable };
