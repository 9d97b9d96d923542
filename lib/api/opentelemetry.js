'use strict';

const { SpanStatusCode, ValueType, context, metrics, trace } = require('@opentelemetry/api');
const { checkOptions, withMethods } = require('../base/options');
const { addObserver } = require('../base/tracing');

/** @import { MeterProvider, Span } from '@opentelemetry/api' */

const NAME = 'oncekey';
/** In seconds. The SDK's own are meant for milliseconds. */
const BUCKETS = [
  0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5,
];
/** The others are the guard doing its job, or the client's mistake. */
const FAULTS = new Set(['store_unavailable', 'record_unreadable', 'invalid_argument', 'error']);

/** @param {MeterProvider} provider */
function instrumentsOf(provider) {
  const meter = provider.getMeter(NAME);
  return {
    provider,
    calls: meter.createCounter('idempotency.calls', {
      description: 'Guarded calls, by outcome',
      unit: '{call}',
      valueType: ValueType.INT,
    }),
    duration: meter.createHistogram('idempotency.store.duration', {
      description: 'How long a call waited for the store',
      unit: 's',
      advice: { explicitBucketBoundaries: BUCKETS },
    }),
  };
}

/** @type {(span: Span, outcome: string, errorType: string | false) => void} */
function end(span, outcome, errorType) {
  span.setAttribute('idempotency.outcome', outcome);
  if (errorType) {
    span.setAttribute('error.type', errorType);
    span.setStatus({ code: SpanStatusCode.ERROR });
  }
  span.end();
}

let undoLast = () => {};

/** @type {typeof import('../../types/opentelemetry').instrument} */
function instrument(options = {}) {
  checkOptions('instrument', options, {
    tracerProvider: withMethods('getTracer'),
    meterProvider: withMethods('getMeter'),
  });
  const tracer = (options.tracerProvider ?? trace.getTracerProvider()).getTracer(NAME);
  /** @type {ReturnType<typeof instrumentsOf> | undefined} */
  let instruments;

  undoLast();
  undoLast = addObserver((storeKind) => {
    // Unlike a tracer, a meter does not follow a global provider that is registered later.
    const provider = options.meterProvider ?? metrics.getMeterProvider();
    if (instruments?.provider !== provider) instruments = instrumentsOf(provider);
    const { calls, duration } = instruments;
    const store = { 'idempotency.store': storeKind };
    const span = tracer.startSpan(NAME, { attributes: store });
    const steps = new Set();
    return {
      onStoreCall(operation, ms, failure) {
        const error = failure && { 'error.type': failure };
        duration.record(ms / 1000, { ...store, 'idempotency.operation': operation, ...error });
      },
      onEnd(outcome, reason) {
        calls.add(1, { ...store, 'idempotency.outcome': outcome });
        end(span, outcome, FAULTS.has(outcome) && (reason ?? outcome));
      },
      onStep(name) {
        const attributes = { ...store, 'idempotency.step': name };
        // Inside another step, that one is the parent.
        const active = trace.getActiveSpan();
        const parent = trace.setSpan(context.active(), active && steps.has(active) ? active : span);
        const step = tracer.startSpan(`${NAME}.step`, { attributes }, parent);
        steps.add(step);
        return {
          within: (work) => context.with(trace.setSpan(context.active(), step), work),
          onEnd: (outcome, reason) =>
            end(step, outcome, outcome !== 'run' && outcome !== 'replay' && (reason ?? outcome)),
        };
      },
    };
  });
  return undoLast;
}

module.exports = { instrument };
