import { SqliteAdapter, createIdempotencyStore, httpIdempotency } from 'oncekey';
import { checkAdapter } from 'oncekey/testing';
import mainJob from './main-job.cjs';

const outcome = await mainJob({ SqliteAdapter, createIdempotencyStore, httpIdempotency });
console.log(typeof checkAdapter === 'function' && outcome);
