// Compiles if the transaction of each real client goes to `saveIn` with no cast.

import { DynamoDBClient } from '@aws-sdk/client-dynamodb';
import { PrismaClient } from '@prisma/client';
import Database from 'better-sqlite3';
import { drizzle as drizzleOnMysql } from 'drizzle-orm/mysql2';
import { drizzle } from 'drizzle-orm/node-postgres';
import { drizzle as drizzleOnPostgresJs } from 'drizzle-orm/postgres-js';
import express from 'express';
import type { Knex } from 'knex';
import type { Kysely } from 'kysely';
import { MongoClient } from 'mongodb';
import mongoose from 'mongoose';
import { createPool as createCallbackPool } from 'mysql2';
import { createPool } from 'mysql2/promise';
import { Pool } from 'pg';
import postgres from 'postgres';
import type { Sequelize } from 'sequelize';
import type { DataSource } from 'typeorm';
import { DynamoAdapter, MongoAdapter } from 'oncekey';
import { MysqlAdapter, createIdempotencyStore, httpIdempotency, idempotencyKey } from 'oncekey';

declare const knex: Knex;
declare const kysely: Kysely<{ transfers: { id: number } }>;
declare const prisma: PrismaClient;
declare const sequelize: Sequelize;
declare const typeorm: DataSource;

const [pool, sql, sqlite] = [new Pool(), postgres(), new Database()];
const store = createIdempotencyStore({ adapter: idempotencyKey.dbStore({ db: sqlite }) });
const mysql = createPool({});
for (const it of [mysql, createCallbackPool({})]) new MysqlAdapter(it, { hashKeys: true });
const mongo = new MongoClient('');
for (const it of [mongo.db(), mongoose.connection]) new MongoAdapter(it, { collection: 'keys' });
new DynamoAdapter(new DynamoDBClient(), { table: 'keys' });
const transfer = { id: 1 };

const { value } = await store.execute({ key: 'k' }, async ({ saveIn, saveInSync }) => {
  const saved: Array<{ id: number }> = [
    await saveIn(await pool.connect(), transfer),
    await saveIn(await mysql.getConnection(), transfer),
    await drizzleOnMysql(mysql).transaction((tx) => saveIn(tx, transfer)),
    await saveIn(mongo.startSession(), transfer),
    await mongoose.connection.transaction((session) => saveIn(session, transfer)),
    await sql.begin((tx) => saveIn(tx, transfer)),
    await kysely.transaction().execute((tx) => saveIn(tx, transfer)),
    await saveIn(await kysely.startTransaction().execute(), transfer),
    await drizzle(pool).transaction((tx) => saveIn(tx, transfer)),
    await drizzleOnPostgresJs(sql).transaction((tx) => saveIn(tx, transfer)),
    await knex.transaction((tx) => saveIn(tx, transfer)),
    await prisma.$transaction((tx) => saveIn(tx, transfer)),
    await typeorm.transaction((tx) => saveIn(tx, transfer)),
    await saveIn(typeorm.createQueryRunner(), transfer),
    await sequelize.transaction((tx) => saveIn(tx, transfer)),
    await saveIn(
      { query: (text: string, values: unknown[]) => pool.query(text, values) },
      transfer,
    ),
    sqlite.transaction(() => saveInSync(sqlite, transfer))(),
  ];
  // @ts-expect-error The arguments are the wrong way round.
  await saveIn(transfer, pool);
  // @ts-expect-error Only a route has a status.
  await saveIn(pool, transfer, { status: 201 });
  return saved[0];
});
value.id.toFixed();

express().post('/transfers', httpIdempotency(store), async (req, res) => {
  const made = await prisma.$transaction(async (tx) =>
    req.idempotency.saveIn(tx, await tx.transfer.create({ data: req.body }), {
      status: 201,
      headers: { Location: '/transfers/1' },
    }),
  );
  res.status(201).json(made.amount.toFixed());
});
