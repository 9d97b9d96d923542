'use strict';

// A handler of three steps, here and on DBOS Transact. The last step does the work that is checked.

const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../../__test__/support/backends');
const { HOST } = require('../../__test__/support/servers');

async function threeSteps(step, work) {
  await step('order', () => ({ id: 1 }));
  await step('charge', () => ({ id: 'ch_1' }));
  return step('receipt', work);
}

async function onOncekey(place) {
  const store = createIdempotencyStore({ adapter: (await openPlace(place)).adapter });
  return (key, work) => store.execute({ key }, ({ step }) => threeSteps(step, work));
}

async function onDbos({ port, name }) {
  const { DBOS } = require('@dbos-inc/dbos-sdk');
  DBOS.setConfig({
    name: 'bench',
    systemDatabaseUrl: `postgres://oncekey@${HOST}:${port}/postgres`,
    systemDatabaseSchemaName: `${name}_dbos`,
    runAdminServer: false,
    logLevel: 'error',
  });
  const step = (stepName, work) => DBOS.runStep(async () => work(), { name: stepName });
  // A workflow's arguments are stored, so it finds its work by its key.
  const works = new Map();
  const checkout = DBOS.registerWorkflow((key) => threeSteps(step, works.get(key)), {
    name: 'checkout',
  });
  await DBOS.launch();
  return async (key, work) => {
    let cached = true;
    works.set(key, () => ((cached = false), work()));
    const value = await DBOS.withNextWorkflowID(key, () => checkout(key));
    works.delete(key);
    return { value, cached };
  };
}

module.exports = { onDbos, onOncekey };
