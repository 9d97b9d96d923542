import type { DynamicModule, FactoryProvider, ModuleMetadata } from '@nestjs/common';
import type { GuardOptions, IdempotencyStore } from '../index';

export type { RequestIdempotency } from '../index';

/** Functions get the platform's own request. Name its type on the function's parameter. */
export interface IdempotencyModuleOptions extends GuardOptions<any> {
  store: IdempotencyStore;
}

export interface IdempotencyModuleAsyncOptions {
  imports?: ModuleMetadata['imports'];
  inject?: FactoryProvider['inject'];
  useFactory: (...injected: any[]) => IdempotencyModuleOptions | Promise<IdempotencyModuleOptions>;
}

/** Import it once. It serves every module, on Express and on Fastify. */
export class IdempotencyModule {
  static forRoot(options: IdempotencyModuleOptions): DynamicModule;
  static forRootAsync(options: IdempotencyModuleAsyncOptions): DynamicModule;
}

/** The token under which the module's store is injected. */
export const IDEMPOTENCY_STORE: 'IDEMPOTENCY_STORE';

/** Gives a guarded method its `RequestIdempotency`, or undefined if the call passed unguarded. */
export function Idempotency(): ParameterDecorator;

/**
 * Guards a route, a GraphQL mutation or a message handler, or each of those in a class. On a route,
 * options go on top of the module's. On Fastify, a `@RouteSchema` changes the body before it is
 * compared.
 *
 * Elsewhere it needs `key` and a `scope` that is not empty, which get the `ExecutionContext`. The
 * module gives only `store`, `ttlMs`, `waitMs` and `scope: false`, and `onRefusal` can only throw.
 * A refusal has `retryAfter`, in seconds, if a retry can succeed.
 *
 * Several replies replay whole. A result is unavailable if it has a promise, function or iterator
 * as a field, a cycle, a Map, a type that is resolved by `instanceof`, or over 10,000 replies, if
 * it failed after a reply, or if a timeout answered first. A field's own resolver gets a plain copy
 * on a replay, in which a getter that the schema does not name throws.
 */
export function Idempotent(
  options?: Partial<IdempotencyModuleOptions>,
): ClassDecorator & MethodDecorator;
