'use strict';

// Runs the job in two workers, ends a third in mid-flight, and then runs it on the main thread.

const { once } = require('node:events');
const { Worker, isMainThread, parentPort, workerData } = require('node:worker_threads');
const oncekey = require('oncekey');
const mainJob = require('./main-job.cjs');

async function keepBusy() {
  const adapter = new oncekey.SqliteAdapter({ path: 'worker.db', seal: false });
  const store = oncekey.createIdempotencyStore({ adapter });
  for (let at = 0; ; at++) {
    await store.execute({ key: `${at}` }, () => at);
    parentPort.postMessage('busy');
  }
}

async function main() {
  const workers = ['job', 'job', 'busy'].map(
    (task) => new Worker(__filename, { workerData: task }),
  );
  await Promise.all(workers.map((worker) => once(worker, 'message')));
  await workers[2].terminate();
  console.log(await mainJob(oncekey));
}

if (isMainThread) main();
else if (workerData === 'busy') keepBusy();
else mainJob(oncekey).then((outcome) => parentPort.postMessage(outcome));
