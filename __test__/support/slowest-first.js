'use strict';

// On a fresh machine Jest starts with the largest files. Some small ones are slow, and would be left
// running alone at the end.

const { default: Sequencer } = require('@jest/test-sequencer');

const SLOW =
  /settling-a-key|recipes|http2|simulating|across-processes|crashes|a-model|bun-and-deno/;

module.exports = class SlowestFirst extends Sequencer {
  async sort(tests) {
    const sorted = await super.sort(tests);
    return sorted.toSorted((one, other) => SLOW.test(other.path) - SLOW.test(one.path));
  }
};
