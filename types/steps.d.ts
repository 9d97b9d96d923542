import type { HandlerContext, ResultMetadata } from './store';
import type { JsonForm } from './wrap';

/** What the function of a step gets. */
export interface StepContext extends Pick<HandlerContext, 'signal' | 'saveIn' | 'saveInSync'> {
  /** An idempotency key for the provider, in the form of a UUID. It is the same on every attempt. */
  readonly key: string;
  /** This step began before and did not finish, so it may have taken effect. */
  readonly recovered: boolean;
}

export interface StepOptions {
  /** If the step began before and did not finish, reject and do not run it again. Default: false. */
  atMostOnce?: boolean;
  /** The same, once this long has passed since it first began. Default: 23 hours. */
  retryWithinMs?: number;
}

/**
 * Runs `fn` and records its result, or gives the result that an earlier attempt recorded under
 * `name`. Once a step has begun, a failure does not free the key: the retry goes on from there.
 */
export type Step = <T>(
  name: string,
  fn: (context: StepContext) => T,
  options?: StepOptions,
) => Promise<JsonForm<Awaited<T>>>;

/** One step of an entry. */
export interface StepEntry {
  name: string;
  /** `started` has no known outcome, and `unavailable` has finished and lost its result. */
  state: 'started' | 'done' | 'unavailable';
  /** When it first began. */
  startedAt: Date;
}

export interface ResumeContext extends HandlerContext {
  /** That of the first call. */
  readonly metadata: ResultMetadata | undefined;
}
