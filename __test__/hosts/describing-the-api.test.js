'use strict';

const { controllerOf, moduleOf } = require('../support/hosts/decorators');
const nest = require('@nestjs/common');
const { NestFactory } = require('@nestjs/core');
const swagger = require('@nestjs/swagger');
const { IdempotencyModule, Idempotent } = require('oncekey/nest');
const { parameter, responses } = require('oncekey/openapi');
const { createIdempotencyStore } = require('../..');
const { defer, gate, tempDir, until } = require('../support');
const { ROOT, node } = require('../support/commands');
const { HOSTS, serveOn } = require('../support/serve-on');

/** The validator is an ES module. */
async function verdictOn(document) {
  const file = `${tempDir()}/openapi.json`;
  require('node:fs').writeFileSync(file, JSON.stringify(document));
  const program = `import { Validator } from '@seriousme/openapi-schema-validator';
    console.log(JSON.stringify(await new Validator().validate(process.argv[1])));`;
  return JSON.parse(await node(['--input-type=module', '-e', program, file], { cwd: ROOT }));
}

test.each(['3.0.3', '3.1.0'])('the objects are valid in OpenAPI %s', async (openapi) => {
  const documentWith = (parameters) => ({
    openapi,
    info: { title: 'Shop', version: '1' },
    paths: {
      '/pay': { post: { parameters, responses: { ...responses, 201: { description: 'Paid' } } } },
    },
  });
  expect(await verdictOn(documentWith([parameter]))).toEqual({ valid: true });
  expect((await verdictOn(documentWith([{ ...parameter, in: 'head' }]))).valid).toBe(false);
});

test.each(HOSTS)('on %s, each refusal is as they say', async (host) => {
  const ajv = new (require('ajv'))();
  const finish = gate();
  const options = { maxBodyBytes: 1 };
  const post = await serveOn(host, { options, handle: () => finish });
  const first = post();
  await until(post.runs);
  const refusals = [await post(), await post({ key: null }), await post({ key: 'k'.repeat(256) })];
  finish.open({ json: {} });
  await first;
  refusals.push(await post(), await post({ json: {} }));
  refusals.push(await post({ key: 'deep', body: '['.repeat(600) + ']'.repeat(600) }));
  await post.store.close();
  refusals.push(await post());

  expect(refusals.map(({ status }) => status)).toEqual([409, 400, 400, 410, 422, 413, 503]);
  for (const { status, headers, problem } of refusals) {
    const { content, headers: described = {} } = responses[status];
    const { schema } = content[headers['content-type']];
    ajv.validate({ ...schema, additionalProperties: false }, problem);
    expect([ajv.errors, 'Retry-After' in described]).toEqual([null, 'retry-after' in headers]);
  }
});

describe("Nest's Swagger", () => {
  const REFUSALS = Object.keys(responses);
  const route = (path, decorators, parameters) => ({
    decorators: [nest.Post(path), ...decorators],
    parameters,
    types: parameters?.map(() => String),
    handler() {},
  });

  async function documentOf(controller, options) {
    const imports = [
      IdempotencyModule.forRoot({ store: createIdempotencyStore(), scope: false, ...options }),
    ];
    const app = await NestFactory.create(moduleOf({ imports, controllers: [controller] }), {
      logger: false,
    });
    defer(() => app.close());
    return swagger.SwaggerModule.createDocument(
      app,
      new swagger.DocumentBuilder().setTitle('Shop').build(),
    );
  }

  test('follows the options, and keeps what each route says itself', async () => {
    const own = swagger.ApiResponse({ status: 409, description: 'Sold out' });
    const document = await documentOf(
      controllerOf({
        plain: route('plain', [Idempotent()]),
        accepted: route('accepted', [
          nest.HttpCode(202),
          Idempotent({ header: 'X-Key', required: false }),
        ]),
        keyed: route('keyed', [Idempotent({ key: () => 'k' })]),
        own: route(
          'own',
          [own, Idempotent(), swagger.ApiOkResponse()],
          [nest.Headers('idempotency-key')],
        ),
        open: route('open', []),
      }),
    );
    const [plain, accepted, keyed, described, open] = Object.values(document.paths).map(
      ({ post }) => post,
    );
    expect([plain.parameters, plain.responses]).toEqual([
      [parameter],
      { ...responses, 201: { description: '' } },
    ]);
    expect(accepted.parameters).toEqual([{ ...parameter, name: 'X-Key', required: false }]);
    expect([Object.keys(accepted.responses), keyed.parameters]).toEqual([['202', ...REFUSALS], []]);
    expect([
      Object.keys(described.responses),
      described.responses[409],
      described.parameters.length,
    ]).toEqual([['200', ...REFUSALS], { description: 'Sold out' }, 1]);
    expect([open.parameters, Object.keys(open.responses)]).toEqual([[], ['201']]);
    expect(await verdictOn(document)).toEqual({ valid: true });
  });

  test("a controller's decorator describes no GET, and each app has its own header", async () => {
    const read = { decorators: [nest.Get('pay')], handler() {} };
    const controller = controllerOf({ pay: route('pay', []), read }, [Idempotent()]);
    for (const header of ['X-One', 'X-Two']) {
      const { post, get } = (await documentOf(controller, { header })).paths['/pay'];
      expect([post.parameters.map(({ name }) => name), get.parameters]).toEqual([[header], []]);
    }
  });
});
