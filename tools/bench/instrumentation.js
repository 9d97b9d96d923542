'use strict';

// What `oncekey/opentelemetry` costs a memory call. A few percent is lost in the noise between
// processes, so the states take turns in one, in short batches.

const { MeterProvider, MetricReader } = require('@opentelemetry/sdk-metrics');
const { BasicTracerProvider, BatchSpanProcessor } = require('@opentelemetry/sdk-trace-base');
const { startTrace } = require('../../lib/base/tracing');
const { instrument } = require('oncekey/opentelemetry');
const { drive, newKeys, quantile } = require('./work');

const [BATCHES, CALLS, CHECKS] = [60, 5000, 1_000_000];

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

function providers() {
  const exporter = { export: (_spans, done) => done({ code: 0 }), shutdown: async () => {} };
  const spanProcessors = [new BatchSpanProcessor(exporter)];
  return {
    tracerProvider: new BasicTracerProvider({ spanProcessors }),
    meterProvider: new MeterProvider({ readers: [new Reader()] }),
  };
}

/** All that a call does for instrumentation that is off. `Reflect.apply` keeps it a real call. */
function checkUs() {
  const calls = [startTrace, (kind) => startTrace(kind)];
  const startedAt = performance.now();
  for (let at = 0; at < CHECKS; at++) Reflect.apply(calls[at % 2], undefined, ['memory'])?.end('');
  return ((performance.now() - startedAt) * 1000) / CHECKS;
}

async function instrumentation(execute) {
  const callUs = async () => 1e6 / (await drive(execute, newKeys(CALLS))).rate;
  const [sdk, off, on, check] = [providers(), [], [], []];
  for (let batch = 0; batch < BATCHES; batch++) {
    off.push(await callUs());
    check.push(checkUs());
    const undo = instrument(sdk);
    on.push(await callUs());
    undo();
  }
  return { offUs: quantile(off, 0.5), onUs: quantile(on, 0.5), checkUs: quantile(check, 0.5) };
}

module.exports = { instrumentation };
