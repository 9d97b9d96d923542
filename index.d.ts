/**
 * oncekey: idempotency keys for Node.js. These types need neither `@types/node` nor
 * `@types/express`.
 */

export * from './types/adapters';
export * from './types/errors';
export * from './types/http';
export * from './types/operations';
export * from './types/steps';
export * from './types/store';
export * from './types/wrap';
