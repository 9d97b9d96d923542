'use strict';

// A server on the release in `directory`. It notes each run in a file, and reports its port.

const fs = require('node:fs');
const Database = require('better-sqlite3');
const express = require('express');
const multer = require('multer');
const { ioredis, postgresPool } = require('../support/backends');
const { childSettings } = require('../support/child');
const { openOrm } = require('../support/orms');

const { directory, place, secret, seal, ledger } = childSettings();
const oncekey = require(directory);

const db = place.kind === 'better-sqlite3' && new Database(place.file);
const adapter = {
  sqlite: () => new oncekey.SqliteAdapter({ path: place.file, seal }),
  'better-sqlite3': () => oncekey.idempotencyKey.dbStore({ db, seal }),
  ioredis: () => new oncekey.RedisAdapter(ioredis(place.port), { keyPrefix: `${place.name}:` }),
  postgres: () => new oncekey.PostgresAdapter(postgresPool(place.port), { table: place.name }),
}[place.kind]();
const store = oncekey.createIdempotencyStore({ adapter, secret, onEvent() {} });

/** Handlers that were asked to hold on, until the parent sends a message. */
const held = [];
process.on('message', () => held.splice(0).forEach((answer) => answer()));

function answerOrHold(req, res) {
  const answer = () => res.status(201).json({ pid: process.pid });
  if (!req.headers.hold) return answer();
  held.push(answer);
  process.send('holding');
}

function pay(req, res) {
  fs.appendFileSync(ledger, `${req.idempotency.key}\n`);
  answerOrHold(req, res);
}

async function payInTransaction(req, res) {
  const { idempotency } = req;
  fs.appendFileSync(ledger, `${idempotency.key}\n`);
  const saved = [{ pid: process.pid }, { status: 201 }];
  if (db) {
    db.transaction(() => idempotency.saveInSync(db, ...saved))();
  } else {
    const { transaction } = await openOrm('pg', place);
    await transaction((tx) => idempotency.saveIn(tx, ...saved));
  }
  answerOrHold(req, res);
}

function inEnvelope(_req, res, next) {
  const json = res.json.bind(res);
  res.json = (data) => json({ data });
  next();
}

function signIn(req, _res, next) {
  if (req.headers.user) req.user = { id: req.headers.user };
  if (req.headers['local-user']) req.res.locals.user = { id: req.headers['local-user'] };
  next();
}

const keepRaw = { verify: (req, _res, bytes) => void (req.rawBody = bytes) };
const parsers = [express.json(keepRaw), express.urlencoded(), express.text(), multer().any()];
const toSet = (req, _res, next) => next(void (req.body.ids = new Set(req.body.ids)));

class Price {
  currency = 'EUR';
  #cents;
  constructor(cents) {
    this.#cents = cents;
  }
  get cents() {
    return this.#cents;
  }
}
const toPrice = (req, _res, next) => next(void (req.body = { price: new Price(req.body.amount) }));
const guard = oncekey.httpIdempotency(store);

process.removeAllListeners('warning');
const server = express()
  .use(signIn)
  .post('/unread', guard, pay)
  .post('/parsed', parsers, guard, pay)
  .post('/transaction', parsers, guard, payInTransaction)
  .post('/enveloped', parsers, guard, inEnvelope, payInTransaction)
  .post('/lost', oncekey.httpIdempotency(store, { maxBodyBytes: 0 }), pay)
  .post('/set', parsers, toSet, guard, pay)
  .post('/price', parsers, toPrice, guard, pay)
  .post('/execute', parsers, async (req, res) => {
    res.json(await store.execute(req.body, () => process.pid).catch(({ code }) => ({ code })));
  })
  .post('/any', oncekey.httpIdempotency(store, { fingerprint: false }), pay)
  .post('/reserve', parsers, async (req, res) => res.json(await store.reserve(req.body)))
  .post('/complete', parsers, async ({ body: { ref, token } }, res) => {
    res.json(await store.complete(ref, token, 'done'));
  })
  .listen(0, '127.0.0.1', () => process.send(server.address().port));
