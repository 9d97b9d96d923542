'use strict';

// Usage: npm run fuzz -- [parser ...] [--seconds N]. It needs a C++ compiler, for libFuzzer.

const { execFileSync, spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const { parseArgs } = require('node:util');
const { ROOT, TARGET, hostTriple } = require('../scripts/addon');

const PARSERS = ['record', 'journal', 'headers', 'multipart', 'json', 'query'];
const CAPS = ['-timeout=2', '-rss_limit_mb=512', '-malloc_limit_mb=128', '-max_len=2048'];
const STRETCHED_BYTES = 256 << 10;

// Flags after `--` reach only the fuzzer's own crate, so the dependencies are built once.
const BUILD = `rustc --release --target ${hostTriple()} --example fuzz --features fuzz --
  -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table
  -Cllvm-args=-sanitizer-coverage-trace-compares -Coverflow-checks -Cdebug-assertions`;

/** Gives whether it found nothing. */
function fuzz(parser, isStretched, seconds) {
  const name = isStretched ? `${parser}-stretched` : parser;
  const corpus = path.join(TARGET, 'fuzz', name);
  fs.mkdirSync(corpus, { recursive: true });
  const env = { FUZZ_PARSER: parser, FUZZ_CORPUS: corpus };
  if (isStretched) env.FUZZ_STRETCH = String(STRETCHED_BYTES);
  const { status, stderr } = spawnSync(
    path.join(TARGET, hostTriple(), 'release/examples/fuzz'),
    [corpus, ...CAPS, `-max_total_time=${seconds}`, `-artifact_prefix=${corpus}-`],
    { env, encoding: 'utf8', maxBuffer: Infinity },
  );
  const lines = stderr.split('\n').filter((line) => !/^#\d+\s+(NEW|REDUCE|pulse)/.test(line));
  console.log(`${name}: ${status === 0 ? /^#(.*DONE.*)/m.exec(stderr)[1] : lines.join('\n')}`);
  return status === 0;
}

const options = { seconds: { type: 'string', default: '60' } };
const { values, positionals } = parseArgs({ options, allowPositionals: true });
const seconds = Number(values.seconds);
if (!(seconds >= 1) || !positionals.every((name) => PARSERS.includes(name))) {
  console.error(`Usage: npm run fuzz -- [${PARSERS.join('] [')}] [--seconds N]`);
  process.exit(2);
}
execFileSync('cargo', BUILD.split(/\s+/), { cwd: ROOT, stdio: 'inherit' });
for (const parser of positionals.length > 0 ? positionals : PARSERS) {
  for (const isStretched of [false, true]) {
    if (!fuzz(parser, isStretched, seconds)) process.exitCode = 1;
  }
}
