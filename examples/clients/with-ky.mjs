// Posts with ky, and retries under one key for up to three minutes.

import ky, { HTTPError } from 'ky';

const client = ky.extend({
  timeout: 30_000,
  retry: {
    limit: Infinity,
    backoffLimit: 5000,
    retryOnTimeout: true,
    methods: ['post'],
    statusCodes: [409, 429, 500, 502, 503, 504],
    afterStatusCodes: [409, 429, 503],
    shouldRetry({ error }) {
      if (!(error instanceof HTTPError)) return undefined;
      const { status, headers } = error.response;
      const isUnknown = status === 409 && !headers.has('Retry-After');
      // Not true, which would ignore Retry-After.
      return isUnknown || headers.has('Idempotency-Replayed') ? false : undefined;
    },
  },
});

export function post(url = '', json = {}) {
  const headers = { 'Idempotency-Key': crypto.randomUUID() };
  return client.post(url, { json, headers, signal: AbortSignal.timeout(180_000) }).json();
}
