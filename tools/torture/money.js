'use strict';

// The routes of the money mode. Each moves money between two accounts in an ORM's own transaction,
// and notes the key and the run in the transfer's memo.

const { setTimeout: sleep } = require('node:timers/promises');
const { eq, sql } = require('drizzle-orm');
const { integer, pgSchema, text } = require('drizzle-orm/pg-core');
const { openOrm } = require('../../__test__/support/orms');
const { ACCOUNTS } = require('./bank');

const POOL_SIZE = 12;
const DECLINED = new Error('declined');

/** In the order of their ids, so that two transfers cannot deadlock. */
function newTransfer({ key, run }) {
  const from = Math.floor(Math.random() * (ACCOUNTS - 1));
  const to = from + 1 + Math.floor(Math.random() * (ACCOUNTS - 1 - from));
  return { from, to, amount: 1 + Math.floor(Math.random() * 100), memo: `${key} ${run}` };
}

async function writeWithPrisma(tx, data) {
  const { from, to, amount } = data;
  await tx.account.update({ where: { id: from }, data: { balance: { decrement: amount } } });
  await tx.account.update({ where: { id: to }, data: { balance: { increment: amount } } });
  await tx.transfer.create({ data });
}

function drizzleWriter(schema) {
  const accounts = pgSchema(schema).table('accounts', { id: integer(), balance: integer() });
  const transfers = pgSchema(schema).table('transfers', {
    from: integer('from_id'),
    to: integer('to_id'),
    amount: integer(),
    memo: text(),
  });
  const add = (tx, id, amount) =>
    tx
      .update(accounts)
      .set({ balance: sql`${accounts.balance} + ${amount}` })
      .where(eq(accounts.id, id));
  return async (tx, data) => {
    await add(tx, data.from, -data.amount);
    await add(tx, data.to, data.amount);
    await tx.insert(transfers).values(data);
  };
}

/** Half of the runs are slow after their save, and half of the declines are passed off as success. */
async function moveMoney(orm, write, job, save) {
  const answer = { run: job.run };
  const [isSlowAfter, hidesFailure] = [Math.random() < 0.5, Math.random() < 0.5];
  try {
    await orm.transaction(async (tx) => {
      await write(tx, newTransfer(job));
      if (!isSlowAfter) await sleep(job.takesMs);
      await save(tx, answer);
      if (isSlowAfter) await sleep(job.takesMs);
      if (job.fails) throw DECLINED;
    });
  } catch (error) {
    // A broken connection fails a transaction too.
    if (!(error === DECLINED && hidesFailure)) throw Object.assign(error, { isPlanned: true });
  }
  return answer;
}

/** Prisma goes through the guard, and Drizzle through `execute`. */
async function moneyRoutes(store, { port, name: schema, library = '../..' }, send) {
  const { httpIdempotency } = require(library);
  // The guard warns of the failures that are passed off as success.
  process.removeAllListeners('warning');
  const prisma = await openOrm('prisma', { port }, POOL_SIZE, schema);
  const drizzle = await openOrm('pg client in drizzle', { port }, POOL_SIZE);
  const [guard, writeWithDrizzle] = [httpIdempotency(store), drizzleWriter(schema)];
  return {
    '/prisma': (job, req, res) =>
      guard(req, res, (error) => {
        if (error) return send(res, Promise.reject(error));
        const save = (tx, answer) => req.idempotency.saveIn(tx, answer, { status: 201 });
        return send(res, moveMoney(prisma, writeWithPrisma, job, save));
      }),
    '/drizzle'(job, _req, res) {
      const handler = ({ saveIn }) => moveMoney(drizzle, writeWithDrizzle, job, saveIn);
      const result = store.execute({ key: job.key }, handler);
      return send(
        res,
        result.then(({ value }) => value),
      );
    },
  };
}

module.exports = { moneyRoutes };
