'use strict';

// A route that opts in would run unguarded in an app that forgot to register the plugin. Fastify
// announces each new app on a channel, so that is found at start, with only `oncekey` imported.

const { channel } = require('node:diagnostics_channel');
const { misuse } = require('../../base/errors');

/** @import { FastifyInstance } from 'fastify' */

/** Shared by every copy of the package. It marks the channel, and an app that has the plugin. */
const MARK = Symbol.for('oncekey.fastify');

const initializations = channel('fastify.initialization');

const isOptIn = (/** @type {unknown} */ it) => it !== undefined && it !== false && it !== null;

/** @param {FastifyInstance} app */
function requirePlugin(app) {
  /** @type {string | undefined} */
  let route;
  app.addHook('onRoute', ({ config, method, url }) => {
    if (isOptIn(config?.idempotency)) route ??= `${method} ${url}`;
  });
  app.addHook('onReady', async () => {
    if (!route || MARK in app) return;
    throw misuse(
      `${route} has "config.idempotency", and nothing guards it. Register the plugin: ` +
        "app.register(idempotency, { store, scope }), from 'oncekey/fastify'",
    );
  });
}

function watchNewApps() {
  if (MARK in initializations) return;
  Object.assign(initializations, { [MARK]: true });
  initializations.subscribe((/** @type {any} */ { fastify }) => requirePlugin(fastify));
}

const markAsRegistered = (/** @type {object} */ app) => Object.assign(app, { [MARK]: true });

module.exports = { isOptIn, markAsRegistered, watchNewApps };
