'use strict';
// What `npm run test:versions` installs. A package that a set leaves out is the lockfile's.

const OLDEST = {
  express4: 'npm:express@4.18.0',
  express: '5.0.0',
  fastify: '5.0.0',
  '@nestjs/common': '11.0.1',
  '@nestjs/core': '11.0.1',
  '@nestjs/platform-express': '11.0.1',
  '@nestjs/platform-fastify': '11.0.1',
  '@nestjs/microservices': '11.0.1',
  '@nestjs/graphql': '13.0.2',
  '@nestjs/apollo': '13.2.0',
  '@nestjs/swagger': '11.0.1',
  hono: '4.8.0',
  '@hono/node-server': '1.19.10',
  koa: '2.15.0',
  pg: '8.11.0',
  postgres: '3.4.0',
  mysql2: '2.3.3',
  mongodb: '6.13.0',
  mongoose: '8.10.0',
  '@aws-sdk/client-dynamodb': '3.405.0',
  ioredis: '5.0.0',
  redis: '5.1.1',
  redis4: 'npm:redis@4.6.5',
  kysely: '0.27.0',
  'drizzle-orm': '0.36.0',
  knex: '3.0.1',
  typeorm: '0.3.20',
  sequelize: '6.35.0',
};

/** These need Node 22. */
const SQLITE = { 'better-sqlite3': '13.2.0' };
const NEWEST = {
  ...SQLITE,
  '@nestjs/common': '12.6.3',
  '@nestjs/core': '12.6.3',
  '@nestjs/platform-express': '12.6.3',
  '@nestjs/platform-fastify': '12.6.3',
  '@nestjs/microservices': '12.1.3',
  '@nestjs/graphql': '14.2.2',
  '@nestjs/apollo': '14.2.2',
  '@nestjs/swagger': '12.1.3',
  hono: '5.0.6',
  '@hono/node-server': '2.2.0',
  postgres: '4.4.0',
  mongodb: '8.0.0',
  kysely: '0.29.10',
  '@prisma/orm-postgres': '8.0.1',
  '@prisma/orm-framework': '8.0.1',
  '@prisma/orm-family-sql': '8.0.1',
  '@prisma/orm-target-postgres': '8.0.1',
  '@prisma/orm-toolchain': '8.0.1',
  'temporal-polyfill': '^1',
};

/** By the major version of Node that runs each. */
const SETS = { 20: OLDEST, 22: SQLITE, 24: SQLITE, 26: NEWEST };

module.exports = { SETS };
