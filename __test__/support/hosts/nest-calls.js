'use strict';

// Nest apps whose guarded handler is a mutation or a message handler. Each `start` gives
// `call(input, name?)`, which resolves with `{ replies }`, or with the `code` or `message` of an error.

const { once } = require('node:events');
const { classOf, controllerOf, moduleOf } = require('./decorators');
const { ApolloDriver } = require('@nestjs/apollo');
const { NestFactory } = require('@nestjs/core');
const graphql = require('@nestjs/graphql');
const micro = require('@nestjs/microservices');
const { lastValueFrom, toArray } = require('rxjs');
const { Idempotency, IdempotencyModule } = require('oncekey/nest');
const { createIdempotencyStore } = require('../../..');
const { defer } = require('..');
const { send } = require('../http');
const { HOST, freePorts } = require('../processes');

const QUIET = { logger: false, abortOnError: false };
const TYPES = `
  scalar DateTime
  type Payment { run: Int, at: DateTime, secret: String, label: String }
  type Decline { reason: String }
  union Outcome = Payment | Decline
  type Query { read: Int }
  type Mutation {
    pay(id: String, amount: Int): Payment
    refund(id: String, amount: Int): Payment
    attempt(id: String): [Outcome!]!
  }`;

const rootWith = ({ store = createIdempotencyStore(), module }) =>
  IdempotencyModule.forRoot({ store, scope: false, ...module });

async function startResolver(resolver, app = {}) {
  const options = {
    driver: ApolloDriver,
    typeDefs: TYPES,
    playground: false,
    resolvers: { DateTime: graphql.GraphQLISODateTime, ...app.resolvers },
  };
  const imports = [rootWith(app), graphql.GraphQLModule.forRoot(options)];
  const nest = await NestFactory.create(
    moduleOf({ imports, providers: [resolver], controllers: app.controllers }),
    QUIET,
  );
  defer(() => nest.close());
  nest.useGlobalInterceptors(...(app.globals ?? []));
  await nest.init();
  const server = nest.getHttpServer();
  await once(server.listen(0, HOST), 'listening');
  defer(() => server.closeAllConnections());
  return (query, variables) =>
    send(server.address().port, { path: '/graphql', key: null, json: { query, variables } });
}

/** Gives a client of a microservice on TCP. */
async function startController(controller, app = {}) {
  const [port] = await freePorts(1);
  const settings = { transport: micro.Transport.TCP, options: { host: HOST, port } };
  const module = moduleOf({ imports: [rootWith(app)], controllers: [controller].flat() });
  const host = app.isHybrid && (await NestFactory.create(module, QUIET));
  const nest = host
    ? host.connectMicroservice(settings, { deferInitialization: true })
    : await NestFactory.createMicroservice(module, { ...QUIET, ...settings });
  defer(() => (host || nest).close());
  nest.useGlobalInterceptors(...(app.globals ?? []));
  await nest.listen();
  const connect = () => {
    const client = micro.ClientProxyFactory.create(settings);
    defer(() => client.close());
    return client;
  };
  return Object.assign(connect(), { another: connect });
}

const methodsOf = (decoratorOf, input, { handler, decorators }) =>
  Object.fromEntries(
    ['pay', 'refund'].map((name) => [
      name,
      {
        decorators: [decoratorOf(name), ...decorators],
        parameters: [input, Idempotency()],
        handler,
      },
    ]),
  );

const KINDS = {
  'a mutation': {
    key: (context) => context.getArgByIndex(1).id,
    async start(app) {
      const methods = methodsOf(graphql.Mutation, graphql.Args(), app);
      const ask = await startResolver(classOf(methods, [graphql.Resolver()]), app);
      return (input, name = 'pay') => {
        const asking = ask(
          `mutation ($id: String, $amount: Int) { ${name}(id: $id, amount: $amount) { run at secret } }`,
          input,
        );
        const outcome = asking.then(({ text }) => {
          const { data, errors: [error] = [] } = JSON.parse(text);
          const sent = Object.entries(data?.[name] ?? {}).filter(([, it]) => it !== null);
          return error ? { code: error.extensions.code } : { replies: [Object.fromEntries(sent)] };
        });
        return Object.assign(outcome, { leave: () => (outcome.catch(() => {}), asking.leave()) });
      };
    },
  },

  'a message handler': {
    key: (context) => context.switchToRpc().getData().id,
    async start(app) {
      const controller = controllerOf(methodsOf(micro.MessagePattern, micro.Payload(), app));
      const { another } = await startController(controller, app);
      return (input, name = 'pay') => {
        const client = another();
        const outcome = lastValueFrom(client.send(name, input).pipe(toArray())).then(
          (replies) => ({ replies }),
          ({ code = 'INTERNAL_SERVER_ERROR' }) => ({ code }),
        );
        return Object.assign(outcome, { leave: () => client.close() });
      };
    },
  },
};

module.exports = { KINDS, rootWith, startController, startResolver };
