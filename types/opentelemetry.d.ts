import type { MeterProvider, TracerProvider } from '@opentelemetry/api';

export interface InstrumentOptions {
  /** Default: the global one. */
  tracerProvider?: TracerProvider;
  /** Default: the global one. */
  meterProvider?: MeterProvider;
}

/**
 * Traces and counts the calls of every store. A second call replaces the first. Returns the
 * function that undoes it.
 *
 * - `oncekey`: a span for each guarded call, a child of the caller's.
 * - `oncekey.step`: a span for each step, with its name as `idempotency.step`.
 * - `idempotency.calls`: a counter.
 * - `idempotency.store.duration`: a histogram of waits for the store, in seconds, with
 *   `idempotency.operation` (`reserve`, `save` or `release`).
 *
 * All have `idempotency.store`, all but the counter `error.type` for a fault, and all but the
 * histogram `idempotency.outcome`. That is `run`, `replay`, `conflict`, `mismatch`, `dropped` for a
 * client that left first, or an error code in lower case. No attribute holds a key. A batch serves
 * many calls, so its queries are traced under none of them.
 */
export function instrument(options?: InstrumentOptions): () => void;
