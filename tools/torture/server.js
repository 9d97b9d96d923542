'use strict';

// One server of the fleet. Its side effects are lines in a ledger, which no store can undo.

const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');
const { openPlace } = require('../../__test__/support/backends');
const { childSettings } = require('../../__test__/support/child');
const { openLedger } = require('./ledger');

const { place, ledger, leaseMs, id, isUnfenced, hasEndings } = childSettings();
const { IdempotencyError, createIdempotencyStore, httpIdempotency } = require(
  place.library ?? '../..',
);

const note = openLedger(ledger, id);

const DECLINED = new Error('declined');

let runs = 0;

/** The side effect. A run that was told to fail does so before it. */
async function charge(
  { key, run, arrivedAt, at = Date.now(), takesMs, fails, ending, timedOut },
  { recovered, signal },
) {
  if (fails) throw Object.assign(new Error('declined'), { isPlanned: true });
  note({ ran: run, key, recovered, server: id, arrivedAt, at, ending });
  const tellOfLoss = () => note({ lostLease: run, key });
  if (signal.aborted) tellOfLoss();
  else signal.addEventListener('abort', tellOfLoss);
  await timedOut;
  await sleep(takesMs);
  return { run };
}

/** The app's own query, on the pool that the adapter has too. Its failure undoes no charge. */
const usePool = (pool, until) =>
  (place.kind === 'mysql'
    ? pool.query('DO SLEEP(GREATEST(0, ? / 1000 - UNIX_TIMESTAMP(NOW(3))))', [until])
    : pool.query('SELECT pg_sleep_until($1)', [new Date(until)])
  ).catch(() => {});

/** What a careless route leaves on a connection of the pool. */
const MESSES = {
  postgres: [
    'BEGIN',
    'ROLLBACK',
    'SET search_path = pg_catalog',
    'BEGIN; SELECT 1 / 0',
    'ROLLBACK',
  ],
  mysql: ['BEGIN', 'ROLLBACK', 'SET autocommit = 0', 'USE mysql', 'ROLLBACK'],
};
const messUp = (pool, at) => pool.query(MESSES[place.kind][at % 5]).catch(() => {});

/** A stall excuses nothing, but it tells an overloaded machine from a fault in oncekey. */
function noteStalls() {
  let last = Date.now();
  setInterval(() => {
    const now = Date.now();
    if (now - last > leaseMs / 4) note({ stalled: id, from: last, to: now });
    last = now;
  }, leaseMs / 20);
}

/** Lets any owner save, as a store without fencing would. */
function removeFencing(adapter) {
  const complete = adapter.complete.bind(adapter);
  adapter.complete = async (key, token, ...answer) => {
    if (await complete(key, token, ...answer)) return true;
    await adapter.forget(key);
    const stolen = await adapter.reserve(key, new Date(Date.now() + leaseMs));
    return complete(key, stolen.token ?? token, ...answer);
  };
}

function routesOn({ adapter, client }) {
  const storeFor = (onAbandoned) =>
    createIdempotencyStore({
      adapter,
      onAbandoned,
      inFlightTtlMs: leaseMs,
      maxRunMs: 60_000,
      storeTimeoutMs: leaseMs,
      secret: 'a secret for the torture run alone',
      onEvent({ type, keyHash, reason }) {
        if (type === 'idempotency.store_failure')
          note({ failedOn: keyHash, server: id, reason, at: Date.now() });
        if (type === 'idempotency.save_failed') note({ saveFailed: `${id} ${keyHash}` });
      },
    });
  const [retry, reject] = [storeFor('retry'), storeFor('reject')];
  // Loaded late, since the ORMs take long to start.
  if (place.hasBank) return require('./money').moneyRoutes(retry, place, send);

  async function pay(job, context) {
    const answer = await charge(job, context);
    if (job.queriesUntil) await usePool(client, job.queriesUntil);
    // The last release writes keys on those connections.
    if (job.queriesUntil && !place.library) await messUp(client, job.request);
    return answer;
  }

  const guarded =
    (guard, work = pay) =>
    (job, req, res) =>
      guard(req, res, (error) =>
        send(res, error ? Promise.reject(error) : work(job, req.idempotency)),
      );

  async function order(job) {
    const { value } = await retry.transaction({ key: job.key }, async (tx, context) => {
      // The run starts here, however long its first query then takes.
      const at = Date.now();
      const insert = `INSERT INTO public.${place.name}_orders VALUES ($1, $2)`;
      await tx.query(insert, [job.key, job.run]).catch((error) => {
        throw Object.assign(error, { isPlanned: true });
      });
      return charge({ ...job, at }, context);
    });
    return value;
  }

  /** A third of them are slow after their save, and half of the declines are passed off as success. */
  async function orderInSession({ key, run, takesMs, fails }) {
    const [orders, isSlowAfter] = [
      client.db().collection(`${place.name}_orders`),
      Math.random() < 0.3,
    ];
    const work = (saveIn) => async (session) => {
      await orders.insertOne({ key, run }, { session });
      if (!isSlowAfter) await sleep(takesMs);
      await saveIn(session, { run });
      if (isSlowAfter) await sleep(takesMs);
      if (fails) throw DECLINED;
    };
    const handler = ({ saveIn }) =>
      client
        .withSession((session) =>
          session.withTransaction(work(saveIn), { timeoutMS: 10 * leaseMs }),
        )
        .catch((error) => {
          // A connection can break before `saveIn`, and to hide that would be a success with no order.
          const isHidden = error === DECLINED && Math.random() < 0.5;
          if (!isHidden) throw Object.assign(error, { isPlanned: true });
        });
    return (await retry.execute({ key }, handler)).value;
  }

  /** The effect is a step, after one that has none. */
  async function payInSteps(job, context) {
    if (job.fails) return charge(job, context);
    await context.step('quote', () => job.run);
    return context.step('charge', () => charge(job, context));
  }

  const guards = { retry: httpIdempotency(retry), reject: httpIdempotency(reject) };
  return {
    ...(hasEndings && require('./ending-routes').endingRoutes(guards, { pay, send, note })),
    '/retry': guarded(guards.retry),
    '/reject': guarded(guards.reject),
    '/steps': guarded(guards.retry, payInSteps),
    '/session': (job, _req, res) => send(res, orderInSession(job)),
    '/transaction': (job, _req, res) => send(res, order(job)),
  };
}

async function send(res, answer) {
  const [status, body] = await answer.then(
    (value) => [201, value],
    (error) => {
      const isExpected = error.isPlanned || error instanceof IdempotencyError;
      return [isExpected ? 502 : 500, { code: error.code, detail: error.message }];
    },
  );
  // The app's timeout may have answered.
  if (res.headersSent) return;
  res.statusCode = status;
  res.setHeader('Content-Type', 'application/json').end(JSON.stringify(body));
}

// Only the routes of `ending-routes.js` go through a framework. The rest try a bare server.
openPlace(place).then(async (opened) => {
  if (isUnfenced) removeFencing(opened.adapter);
  const routes = await routesOn(opened);
  const server = http.createServer((req, res) => {
    const { 'idempotency-key': key, plan } = req.headers;
    const job = { key, run: `${id}.${++runs}`, arrivedAt: Date.now(), ...JSON.parse(plan) };
    routes[req.url](job, req, res);
  });
  noteStalls();
  server.listen(0, '127.0.0.1', () => process.send(server.address().port));
});
