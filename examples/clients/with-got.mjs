// Posts with got, and retries under one key for up to three minutes.

import got from 'got';

const client = got.extend({
  timeout: { request: 30_000 },
  retry: {
    limit: Infinity,
    backoffLimit: 5000,
    maxRetryAfter: Infinity, // By default, got gives up on a wait that is longer than its timeout.
    methods: ['POST'],
    statusCodes: [409, 429, 500, 502, 503, 504],
    calculateDelay({ error: { response }, computedValue }) {
      const isUnknown = response?.statusCode === 409 && !response.headers['retry-after'];
      return isUnknown || response?.headers['idempotency-replayed'] ? 0 : computedValue;
    },
  },
});

export function post(url = '', json = {}) {
  const headers = { 'Idempotency-Key': crypto.randomUUID() };
  return client.post(url, { json, headers, signal: AbortSignal.timeout(180_000) }).json();
}
