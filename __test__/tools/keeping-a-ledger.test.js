'use strict';

// The torture run's record of side effects, which servers write to until they are killed.

const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { openLedger, readLedger } = require('../../tools/torture/ledger');

let directory;
beforeEach(() => (directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-ledger-'))));
afterEach(() => fs.rmSync(directory, { recursive: true }));

const tearWriteOf = (server) => fs.appendFileSync(path.join(directory, server), '{"ran":"a1.2","k');

test('a write that a kill cut short costs no other entry', () => {
  const [killed, survivor] = [openLedger(directory, 'a1'), openLedger(directory, 'c1')];
  killed({ ran: 'a1.1' });
  tearWriteOf('a1');
  survivor({ ran: 'c1.1' });

  expect(readLedger(directory)).toEqual([{ ran: 'a1.1' }, { ran: 'c1.1' }]);
});

test('damage that no kill explains is an error', () => {
  const note = openLedger(directory, 'a1');
  tearWriteOf('a1');
  note({ ran: 'a1.3' });

  expect(() => readLedger(directory)).toThrow(SyntaxError);
});
