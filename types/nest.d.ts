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

/** Guards a route, or each route of a controller. Options go on top of the module's. */
export function Idempotent(
  options?: Partial<IdempotencyModuleOptions>,
): ClassDecorator & MethodDecorator;
