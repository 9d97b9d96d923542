'use strict';

const { randomUUID } = require('node:crypto');
const http = require('node:http');
const { pipeline } = require('node:stream');
const compression = require('compression');
const timeout = require('connect-timeout');
const cors = require('cors');
const express = require('express');
const multer = require('multer');
const { entryOf, isLoggedIn, validated } = require('./common');

const requestId = (_req, res, next) => (res.set('X-Request-Id', randomUUID()), next());
const login = (req, res, next) =>
  isLoggedIn(req.headers.authorization) ? next() : res.sendStatus(401);

function validate(req, res, next) {
  req.body = validated(req.body);
  return req.body ? next() : res.sendStatus(400);
}

function send(res, { status = 201, headers = {}, json, text, bytes, stream }) {
  if (res.headersSent) return;
  res.status(status).set(headers);
  if (stream) pipeline(stream, res, () => {});
  else if (json !== undefined) res.json(json);
  else res.send(text ?? bytes);
}

function createServer({ store, options, handle, hasPlugins, timeoutMs, library }) {
  const app = express().set('env', 'test');
  if (timeoutMs) app.use(timeout(timeoutMs));
  if (hasPlugins) app.use(cors({ origin: true }), compression(), requestId, login);
  app.use(express.json());
  const guard = store ? [entryOf('.', library).httpIdempotency(store, options)] : [];
  const route = (bodyOf) => async (req, res) =>
    send(res, await handle({ body: bodyOf(req), context: req.idempotency }));
  const upload = route((req) => ({ file: String(req.file.buffer) }));
  app.post('/files/new', ...guard, multer().single('file'), upload);
  app.post(
    '/open/pay',
    route((req) => req.body),
  );
  app.all(
    '/:name',
    ...guard,
    hasPlugins ? [validate] : [],
    route((req) => req.body),
  );
  return http.createServer(app);
}

module.exports = {
  createServer,
  headerOf: (req, name) => req.get(name),
  bodyOf: (req) => req.body,
};
