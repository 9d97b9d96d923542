import type { Secret, StorageAdapter } from '../index';

/**
 * Called once for each case. The adapters may share a backend: every case has its own keys. One
 * value takes 100 kB.
 */
export type AdapterFactory = () => StorageAdapter | Promise<StorageAdapter>;

export interface ConformanceOptions {
  /** The length of short leases and lifetimes. Raise it for a slow backend. Default: 150. */
  tickMs?: number;
  /** Seals the cases that go through a store. Default: none. */
  secret?: Secret;
}

export interface ConformanceCase {
  name: string;
  /** Rejects if the adapter breaks the rule. Gives false if it lacks the optional method. */
  run(): Promise<boolean>;
}

/** The cases, to hand to a test runner one by one. */
export function conformanceCases(
  createAdapter: AdapterFactory,
  options?: ConformanceOptions,
): ConformanceCase[];

/** Runs every case. Rejects with an `AggregateError` that names those that failed. */
export function checkAdapter(
  createAdapter: AdapterFactory,
  options?: ConformanceOptions,
): Promise<{ passed: string[]; notApplicable: string[] }>;
