import type { MeterProvider, TracerProvider } from '@opentelemetry/api';

export interface InstrumentOptions {
  /** Default: the global one. */
  tracerProvider?: TracerProvider;
  /** Default: the global one. */
  meterProvider?: MeterProvider;
}

/**
 * Gives each guarded call of every store a span, and counts them. A second call replaces the first.
 * Returns the function that undoes it.
 */
export function instrument(options?: InstrumentOptions): () => void;
