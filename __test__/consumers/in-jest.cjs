'use strict';

const oncekey = require('oncekey');

test('the main job runs, and errors are of their classes', async () => {
  expect(await require('./main-job.cjs')(oncekey)).toBe('ok');
  const refusal = oncekey.createIdempotencyStore().reserve({ key: '' });
  await expect(refusal).rejects.toBeInstanceOf(oncekey.InvalidIdempotencyKeyError);
});
