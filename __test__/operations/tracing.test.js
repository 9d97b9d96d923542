'use strict';

const { AsyncLocalStorage } = require('node:async_hooks');
const { SpanStatusCode, context, metrics, trace } = require('@opentelemetry/api');
const { AsyncLocalStorageContextManager } = require('@opentelemetry/context-async-hooks');
const { MeterProvider, MetricReader } = require('@opentelemetry/sdk-metrics');
const sdk = require('@opentelemetry/sdk-trace-base');
const express = require('express');
const { PostgresAdapter, RedisAdapter, httpIdempotency } = require('../..');
const { instrument } = require('oncekey/opentelemetry');
const { MAIN, defer, gate, never, open, refused, times, until } = require('../support');
const { app, counter, serve } = require('../support/http');
const { openRelayed } = require('../support/remote');

const ref = { key: 'secret-key', scope: 'secret-scope', fingerprint: 1 };

context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

function startSdk() {
  const [exporter, reader] = [new sdk.InMemorySpanExporter(), new Reader()];
  const spanProcessors = [new sdk.SimpleSpanProcessor(exporter)];
  const tracerProvider = new sdk.BasicTracerProvider({ spanProcessors });
  const spans = () => exporter.getFinishedSpans().filter(({ name }) => name === 'oncekey');
  return {
    providers: { tracerProvider, meterProvider: new MeterProvider({ readers: [reader] }) },
    tracer: tracerProvider.getTracer('app'),
    spans,
    exporter,
    outcomes: () => spans().map(({ attributes }) => attributes['idempotency.outcome']),
    async points(name) {
      const [scope] = (await reader.collect()).resourceMetrics.scopeMetrics;
      return scope.metrics.find(({ descriptor }) => descriptor.name === name).dataPoints;
    },
  };
}

function instrumented() {
  const started = startSdk();
  const undo = instrument(started.providers);
  defer(undo);
  return { ...started, undo };
}

test.each(MAIN)(
  'on %s, each call has one span under its own caller, and is counted',
  async (kind) => {
    const [{ store }, { tracer, spans, outcomes, points }] = [await open(kind), instrumented()];
    const parents = [];
    const under = (call) =>
      tracer.startActiveSpan('caller', (span) => (parents.push(span.spanContext().spanId), call()));
    await under(() =>
      store.execute(ref, () => under(() => refused(store.execute(ref, never), 'IN_FLIGHT'))),
    );
    await under(() => store.execute(ref, never));
    await under(() => refused(store.execute({ ...ref, fingerprint: 2 }, never), 'KEY_MISMATCH'));
    await under(() => store.execute({ key: 'fails' }, never).catch(() => {}));

    expect(outcomes()).toEqual(['conflict', 'run', 'replay', 'mismatch', 'run']);
    const parentsOf = spans().map(({ parentSpanContext }) =>
      parents.indexOf(parentSpanContext.spanId),
    );
    expect(parentsOf).toEqual([1, 0, 2, 3, 4]);
    const storeKind = /memory|redis|postgres|mysql|sqlite|mongodb|dynamodb/.exec(kind)[0];
    for (const { attributes, status } of spans()) {
      expect([attributes['idempotency.store'], status.code]).toEqual([
        storeKind,
        SpanStatusCode.UNSET,
      ]);
      expect(JSON.stringify(attributes)).not.toContain('secret');
    }
    const totals = async (name, by, read) =>
      Object.fromEntries((await points(name)).map((it) => [it.attributes[by], read(it.value)]));
    expect(await totals('idempotency.calls', 'idempotency.outcome', Number)).toEqual({
      run: 2,
      conflict: 1,
      replay: 1,
      mismatch: 1,
    });
    expect(
      await totals('idempotency.store.duration', 'idempotency.operation', (it) => it.count),
    ).toEqual({ reserve: 5, save: 1, release: 1 });
  },
);

test('a guarded request has one span, refused or not, and a request that passes has none', async () => {
  const [{ store }, { outcomes }] = [await open('sqlite'), instrumented()];
  const scope = (req) => (req.headers.fail ? never() : 'a');
  const post = await serve(app(express.json(), httpIdempotency(store, { scope }), counter()));
  for (const request of [{}, {}, { key: null }, { headers: { fail: 1 } }, { method: 'OPTIONS' }]) {
    await post(request);
  }
  expect(outcomes()).toEqual(['run', 'replay', 'key_missing', 'error']);
});

test('so has a transaction, a reservation by hand, and an abandoned run', async () => {
  const [{ store }, { outcomes }] = [await open('postgres'), instrumented()];
  await store.transaction({ key: 'a' }, () => 1);
  await store.complete(ref, (await store.reserve(ref)).token, 1);
  await store.execute({ key: 'c' }, ({ abandon }) => never(abandon())).catch(() => {});
  expect(outcomes()).toEqual(['run', 'run', 'run']);
});

test('an outage is an error on the span, with its reason', async () => {
  const { store, relay } = await openRelayed('postgres', { storeTimeoutMs: 300 });
  const { spans, points } = instrumented();
  relay.silence();
  await refused(store.execute(ref, never), 'STORE_UNAVAILABLE');
  expect(spans().map(({ status, attributes }) => [status.code, attributes])).toMatchObject([
    [SpanStatusCode.ERROR, { 'idempotency.outcome': 'store_unavailable', 'error.type': 'TIMEOUT' }],
  ]);
  expect(await points('idempotency.store.duration')).toMatchObject([
    { attributes: { 'idempotency.operation': 'reserve', 'error.type': 'TIMEOUT' } },
  ]);
});

test('a save that had to be sent again has error.type, and a refused duplicate has none', async () => {
  const [{ store, adapter }, { points }] = [await open('custom'), instrumented()];
  const reset = Object.assign(new Error(), { code: 'ECONNRESET' });
  jest.spyOn(adapter, 'complete').mockRejectedValueOnce(reset);
  await store.execute(ref, () => 1);
  await refused(store.execute({ ...ref, fingerprint: 2 }, never), 'KEY_MISMATCH');
  const seen = (await points('idempotency.store.duration')).map(({ attributes }) => [
    attributes['idempotency.operation'],
    attributes['error.type'],
  ]);
  expect(seen).toEqual([
    ['reserve', undefined],
    ['save', 'ECONNRESET'],
  ]);
});

test('it can be undone, a second call replaces the first, and a faulty SDK fails no call', async () => {
  const { store } = await open('memory');
  const [first, second] = [instrumented(), instrumented()];
  first.undo();
  await store.execute(ref, () => 1);
  second.undo();
  await store.execute(ref, never);
  expect([first.outcomes(), second.outcomes()]).toEqual([[], ['run']]);
  defer(instrument({ tracerProvider: { getTracer: () => ({ startSpan: never }) } }));
  expect((await store.execute(ref, never)).value).toBe(1);
  expect(() => instrument({ tracer: {} })).toThrow('unknown option');
});

test('it follows global providers that are registered later', async () => {
  const [{ store }, { providers, outcomes, points }] = [await open('memory'), startSdk()];
  defer(instrument());
  await store.execute(ref, () => 1);
  trace.setGlobalTracerProvider(providers.tracerProvider);
  metrics.setGlobalMeterProvider(providers.meterProvider);
  defer(() => (trace.disable(), metrics.disable()));
  await store.execute(ref, never);
  expect([outcomes(), await points('idempotency.calls')]).toMatchObject([
    ['replay'],
    [{ value: 1 }],
  ]);
});

test.each(['postgres', 'ioredis', 'custom'])(
  "on %s, no call's store traffic runs in another's async context",
  async (kind) => {
    const [{ client, adapter: custom, place }, storage] = [
      await open(kind),
      new AsyncLocalStorage(),
    ];
    const sent = [];
    const noting =
      (target, method) =>
      (...args) => (sent.push([storage.getStore(), JSON.stringify(args)]), target[method](...args));
    const methods = ['reserve', 'complete', 'release', 'renew'];
    const adapter = {
      postgres: () =>
        new PostgresAdapter({ query: noting(client, 'query') }, { table: place.name }),
      ioredis: () => new RedisAdapter({ eval: noting(client, 'eval') }, { keyPrefix: place.name }),
      custom: () => Object.fromEntries(methods.map((name) => [name, noting(custom, name)])),
    }[kind]();
    const { store } = await open(place, { adapter, inFlightTtlMs: 600, maxRunMs: 60_000 });
    const finish = gate();
    defer(finish.open);
    const call = (key) =>
      storage.run(key, () => store.execute({ key }, () => finish.then(() => storage.getStore())));
    const keys = times(4, (at) => `call-${at}`);
    const calls = keys.map(call);
    // Each has been reserved, and then renewed.
    await until(() =>
      keys.every((key) => sent.filter(([, args]) => args.includes(key)).length > 1),
    );
    finish.open();
    expect((await Promise.all(calls)).map(({ value }) => value)).toEqual(keys);
    const isForeign = ([own, args]) => own && keys.some((key) => key !== own && args.includes(key));
    expect(sent.filter(isForeign)).toEqual([]);
  },
);

test('each step is a span, under its call or its outer step, and over what it calls', async () => {
  const [{ store }, { tracer, exporter }] = [await open('memory'), instrumented()];
  const handler = async ({ step }) => {
    await step('outer', () => step('inner', () => tracer.startSpan('provider').end()));
    await step('fails', never);
  };
  for (const _attempt of [1, 2]) await store.execute(ref, handler).catch(() => {});
  const spans = exporter.getFinishedSpans();
  const nameOf = (span) => span?.attributes['idempotency.step'] ?? span?.name;
  const parentOf = (span) =>
    spans.find((it) => it.spanContext().spanId === span.parentSpanContext?.spanId);
  const shown = spans
    .filter(({ name }) => name !== 'oncekey')
    .map((span) => [nameOf(span), nameOf(parentOf(span)), span.attributes['idempotency.outcome']]);
  expect(shown).toEqual([
    ['provider', 'inner', undefined],
    ['inner', 'outer', 'run'],
    ['outer', 'oncekey', 'run'],
    ['fails', 'oncekey', 'error'],
    ['outer', 'oncekey', 'replay'],
    ['fails', 'oncekey', 'error'],
  ]);
});
