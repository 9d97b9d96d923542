'use strict';

// Calls a function as its platform would, and freezes as soon as that would.

const { childSettings } = require('../support/child');

const { file, order } = childSettings();

const PLATFORMS = {
  handler: (handler) => handler(order),

  async POST(handler) {
    const pending = [];
    const context = { waitUntil: (promise) => pending.push(promise) };
    globalThis[Symbol.for('@vercel/request-context')] = { get: () => context };
    const headers = { 'Idempotency-Key': order.id, 'X-Tenant': order.tenant };
    const init = { method: 'POST', headers, body: JSON.stringify(order) };
    const answer = await (await handler(new Request('http://localhost/payments', init))).json();
    await Promise.all(pending);
    return answer;
  },
};

import(file).then(async (exported) => {
  const [[name, handler]] = Object.entries(exported);
  process.send(await PLATFORMS[name](handler), () => process.kill(process.pid, 'SIGSTOP'));
});
