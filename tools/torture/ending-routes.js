'use strict';

// An Express app with a route for each of `endings.js`, written with no thought for the guard.

const express = require('express');

const HANDLERS = {
  lateAnswer: ({ res, answer }) => res.status(201).json(answer),
  noAnswer() {},
  lateThrow({ answer, note }) {
    note({ threwLate: answer.run, at: Date.now() });
    throw new Error('failed after the timeout');
  },
  redirect: ({ res, answer }) => res.redirect(303, `/orders/${answer.run}`),
  unserialisable: ({ res, answer }) => res.status(201).json({ ...answer, id: 1n }),
  keptThrow({ req }) {
    req.idempotency.keep();
    throw new Error('failed after the charge');
  },
};

/** The app's own timeout, which apps mount on either side of the guard. Its 503 names its request. */
const timeoutAt = (place) => (req, res, next) => {
  const { job } = req;
  if (job.timeout?.place === place) {
    job.timedOut = new Promise((resolve) =>
      setTimeout(() => {
        if (!res.headersSent) res.status(503).json({ timeoutOf: job.request });
        resolve();
      }, job.timeout.ms),
    );
  }
  next();
};

/** The audit's runs end plainly. A recovered run answers, or its key would never have an answer. */
function endingOf({ job, params, idempotency }) {
  if (job.isCalm) return undefined;
  return params.ending === 'lateThrow' && idempotency.recovered ? 'lateAnswer' : params.ending;
}

/** Gives a route for each guard and ending, as `/retry/redirect`. */
function endingRoutes(guards, { pay, send, note }) {
  async function handler(req, res) {
    const ending = endingOf(req);
    const answer = await pay({ ...req.job, ending }, req.idempotency);
    res.locals.answer = answer;
    if (ending) HANDLERS[ending]({ req, res, answer, note });
    else res.status(201).json(answer);
  }

  const app = express();
  const routes = {};
  for (const [mode, guard] of Object.entries(guards)) {
    app.post(`/${mode}/:ending`, timeoutAt('before'), guard, timeoutAt('after'), handler);
    for (const ending in HANDLERS)
      routes[`/${mode}/${ending}`] = (job, req, res) => app(Object.assign(req, { job }), res);
  }
  // A failure after the work names its run, so that a client can tell a replay from a second run.
  app.use((error, _req, res, _next) => {
    if (res.headersSent || res.writableEnded) return;
    if (res.locals.answer) res.status(500).json(res.locals.answer);
    else send(res, Promise.reject(error));
  });
  return routes;
}

module.exports = { endingRoutes };
