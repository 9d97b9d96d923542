'use strict';

// A mock of Stripe's payment intents, which keeps its documented rules for idempotency keys.

const path = require('node:path');
const { pathToFileURL } = require('node:url');
const express = require('express');
const { ROOT } = require('./commands');
const { serve } = require('./http');

const LONGEST_KEY = 255;

const failure = (status, type, code) => ({ status, body: { error: { type, code } } });

/** Answers that come before the key is looked up, and are not saved under it. */
const REFUSALS = {
  400: failure(400, 'invalid_request_error', 'parameter_unknown'),
  401: failure(401, 'invalid_request_error', 'api_key_expired'),
  409: failure(409, 'invalid_request_error', 'idempotency_key_in_use'),
  429: failure(429, 'invalid_request_error', 'rate_limit'),
  'idempotency error': failure(400, 'idempotency_error'),
};

/**
 * A test sets `fault`: a name in `REFUSALS`, or `'lost reply'`, which comes after the charge.
 * The cards `pm_declined` and `pm_unknown` fail.
 */
async function mockStripe() {
  const saved = new Map();
  const stripe = { fault: undefined, intents: [] };
  stripe.charges = () => stripe.intents.filter(({ status }) => status === 'succeeded').length;

  function create({ amount, payment_method: card }) {
    if (card === 'pm_unknown') return failure(400, 'invalid_request_error', 'resource_missing');
    const decline = card === 'pm_declined' && failure(402, 'card_error', 'card_declined');
    const intent = {
      id: `pi_${stripe.intents.length + 1}`,
      amount: Number(amount),
      status: decline ? 'requires_payment_method' : 'succeeded',
      last_payment_error: decline ? decline.body.error : null,
    };
    stripe.intents.push(intent);
    return decline || { status: 200, body: intent };
  }

  function createOnce(key, params) {
    if (stripe.fault in REFUSALS) return REFUSALS[stripe.fault];
    if (key.length > LONGEST_KEY) return failure(400, 'invalid_request_error');
    const request = JSON.stringify(params);
    if (!saved.has(key)) saved.set(key, { request, answer: create(params) });
    const first = saved.get(key);
    return first.request === request ? first.answer : REFUSALS['idempotency error'];
  }

  const app = express().use(express.urlencoded({ extended: true }));
  app.post('/v1/payment_intents', (req, res) => {
    const { status, body } = createOnce(req.get('Idempotency-Key'), req.body);
    if (stripe.fault === 'lost reply') req.socket.destroy();
    else res.status(status).json(body);
  });

  const { port } = await serve(app);
  return Object.assign(stripe, { env: { STRIPE_SECRET_KEY: 'sk_test_mock', MOCK_PORT: port } });
}

/** The files of a package `stripe` that is the real client, and can reach only the mock. */
function clientOfMock() {
  const real = pathToFileURL(path.join(ROOT, 'node_modules/stripe/esm/stripe.esm.node.js'));
  const source = `import Stripe from '${real}';
    const mock = { protocol: 'http', host: '127.0.0.1', port: process.env.MOCK_PORT };
    export default class extends Stripe {
      constructor(key, options) {
        super(key, { ...options, ...mock, telemetry: false });
      }
    }`;
  return [
    ['node_modules/stripe/package.json', '{ "type": "module", "exports": "./index.js" }'],
    ['node_modules/stripe/index.js', source],
  ];
}

module.exports = { clientOfMock, mockStripe };
