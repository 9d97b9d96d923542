'use strict';

const { MemoryAdapter, SqliteAdapter } = require('..');
const { checkAdapter, conformanceCases } = require('oncekey/testing');
const { DURABLE, SECRET, defer, open, sleep, tempDir } = require('./support');
const { MapAdapter } = require('./support/map-adapter');

/** Long enough for a busy machine, which costs little as the cases run side by side. */
const tickMs = 1500;

async function expectAllToPass(adapter, secret) {
  const cases = conformanceCases(() => adapter, { tickMs, secret });
  const outcomes = await Promise.all(cases.map(({ run }) => run().catch(String)));
  const failed = cases.map(({ name }, at) => [name, outcomes[at]]).filter(([, it]) => it !== true);
  // An adapter that hashes its keys has no `list`.
  expect(failed).toEqual(adapter.list ? [] : [[expect.stringMatching(/^list /), false]]);
}

describe.each(['memory', 'memoryStore', 'custom', ...DURABLE])('%s', (kind) => {
  test('keeps every rule, plain and sealed', async () => {
    const { adapter } = await open(kind);
    await Promise.all([expectAllToPass(adapter), expectAllToPass(adapter, SECRET)]);
  });
});

test('an adapter with a secret of its own keeps every rule', async () => {
  const adapter = new SqliteAdapter({
    path: `${tempDir()}/keys.db`,
    secret: SECRET,
    requireSealed: true,
  });
  defer(() => adapter.close());
  await expectAllToPass(adapter);
});

test('a subclass that replaces a method is called, and keeps every rule', async () => {
  let calls = 0;
  class Counting extends MemoryAdapter {
    reserve(...args) {
      calls += args[0].startsWith('::') ? 1 : 0;
      return super.reserve(...args);
    }
  }
  await expectAllToPass(new Counting(), SECRET);
  expect(calls).toBeGreaterThan(0);
});

test('a four-method adapter passes, and the report names what did not apply', async () => {
  const { passed, notApplicable } = await checkAdapter(() => new MapAdapter());
  expect(passed).toContain('one of many racing callers reserves a key');
  expect(notApplicable).toContain('renew extends a lease');
});

class Unfenced extends MapAdapter {
  owns(key) {
    return this.records.has(key);
  }
}

class NotAtomic extends MapAdapter {
  async reserve(key, expiresAt) {
    const wasFree = !this.records.has(key);
    await sleep(1);
    if (wasFree) this.records.delete(key);
    return super.reserve(key, expiresAt);
  }
}

class RenewsForAnyone extends MemoryAdapter {
  renew = async () => true;
}

class ForgetsAbandonment extends MemoryAdapter {
  reserve(key, expiresAt) {
    return super.reserve(key, expiresAt);
  }
}

class ListsNothing extends MemoryAdapter {
  list = () => [];
}

class ResolvesOverAnything extends MemoryAdapter {
  async resolve(key, _found, ...answer) {
    return super.resolve(key, await this.inspect(key), ...answer);
  }
}

test.each([
  [ListsNothing, 'list gives the key of every record'],
  [ResolvesOverAnything, 'resolve changes nothing'],
  [Unfenced, 'a late owner changes nothing'],
  [NotAtomic, 'one of many racing callers reserves a key'],
  [RenewsForAnyone, 'renew does nothing for a token'],
  [ForgetsAbandonment, 'a lapsed reservation is remembered'],
])('the kit fails %p', async (Broken, rule) => {
  await expect(checkAdapter(() => new Broken(), { tickMs: 20 })).rejects.toThrow(rule);
});
