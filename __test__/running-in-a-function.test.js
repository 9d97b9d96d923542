'use strict';

// The programs of docs/functions.md, with the packed tarball.

const path = require('node:path');
const { DynamoAdapter } = require('..');
const { SECRET, defer, newPlace, open } = require('./support');
const { Child } = require('./support/child');
const { projectOf } = require('./support/docs');
const { dynamoEnv } = require('./support/dynamo');
const { isAnswer, wireTo } = require('./support/dynamo-wire');

jest.setTimeout(180_000);

const { project, read, runs, write } = projectOf(['functions'], ['@aws-sdk', '@vercel']);
const order = { id: 'order-1', tenant: 'acme', amount: 42 };

/** Runs `file` while saves are throttled for longer than its caller waits. Gives a later state. */
async function invoke(file) {
  const place = await newPlace('dynamodb');
  const wire = await wireTo(place.port);
  let until;
  wire.fault = (request) =>
    isAnswer(request) && Date.now() < (until ??= Date.now() + 3000) ? 'throttle' : undefined;
  const env = { ...process.env, ...dynamoEnv(wire.port), IDEMPOTENCY_SECRET: SECRET };
  function call() {
    const settings = { file: path.join(project.cwd, file), order };
    const options = { env: { ...env, IDEMPOTENCY_TABLE: place.name } };
    const child = new Child(require.resolve('./programs/freeze-function'), settings, options);
    defer(() => child.kill());
    return child.next();
  }
  const { store } = await open(place, { secret: SECRET });
  const answer = await call();
  return { answer, call, state: (await store.inspect({ key: order.id, scope: 'acme' })).state };
}

describe.each([runs('lambda.mjs'), runs('api/payments.mjs')])(
  `%s, on ${runs('store.mjs')}`,
  (file) => {
    test('has stored its answer when it is frozen', async () => {
      const { answer, call, state } = await invoke(file);
      expect([state, answer.amount]).toEqual(['completed', 42]);
      expect(await call()).toEqual(answer);
    });

    test('would not have, without flush', async () => {
      write(`${file}.hasty.mjs`, read(file).replace('store.flush()', 'Promise.resolve()'));
      expect((await invoke(`${file}.hasty.mjs`)).state).toBe('in_flight');
    });
  },
);

test('the definition of a table names it', () => {
  expect(DynamoAdapter.tableDefinition().TableName).toBe('idempotency_keys');
  expect(() => DynamoAdapter.tableDefinition('a b')).toThrow('the name of a table');
});
