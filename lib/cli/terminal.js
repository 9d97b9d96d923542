'use strict';

// All that the command writes and asks. Keys and metadata are clients' text, so nothing reaches the
// terminal with its control characters.

const { once } = require('node:events');
const readline = require('node:readline/promises');
const { couldNot, misused } = require('./exit');

const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;
/** A table's columns fit this many rows. The rest are written as they come. */
const MEASURED_ROWS = 100;
const PROGRESS_MS = 500;
const CLEAR_LINE = '\r\x1b[K';

/** In JSON text this changes no value. */
const printable = (/** @type {string} */ text) =>
  text.replace(UNPRINTABLE, (it) => `\\u${it.charCodeAt(0).toString(16).padStart(4, '0')}`);

/** @param {unknown} value */
function cellOf(value) {
  if (value === undefined || value === '') return '-';
  const text = typeof value === 'string' ? value : JSON.stringify(value);
  return printable(value instanceof Date ? text.slice(1, -1) : text);
}

class Terminal {
  #showsProgress = false;

  /** @param {boolean} isJson */
  constructor(isJson) {
    this.isJson = isJson;
  }

  /** @param {string} line */
  async write(line) {
    this.#clearProgress();
    if (!process.stdout.write(`${line}\n`)) await once(process.stdout, 'drain');
  }

  /** @param {string} message For a person, so not on standard output. */
  tell(message) {
    this.#clearProgress();
    process.stderr.write(`oncekey: ${printable(message.trim().replace(/\s*\n\s*/g, ' '))}\n`);
  }

  /**
   * @param {object} result
   * @param {string} [sentence] What a person is shown in place of its members.
   */
  async show(result, sentence) {
    if (this.isJson) return this.write(printable(JSON.stringify(result)));
    if (sentence !== undefined) return this.write(printable(sentence));
    const width = Math.max(...Object.keys(result).map(({ length }) => length));
    for (const [name, value] of Object.entries(result)) {
      await this.write(`${name.padEnd(width)}  ${cellOf(value)}`);
    }
  }

  /**
   * Gives the number of rows.
   * @template {object} Row
   * @param {AsyncIterable<Row> | Row[]} rows
   * @param {Record<string, (row: Row) => unknown>} columns
   */
  async table(rows, columns) {
    let count = 0;
    const lines = [Object.keys(columns)];
    /** @type {number[] | undefined} */
    let widths;
    const flush = async () => {
      const sizes = (widths ??= lines[0].map((_, at) =>
        Math.max(...lines.map((it) => it[at].length)),
      ));
      for (const cells of lines.splice(0)) {
        await this.write(
          cells
            .map((cell, at) => cell.padEnd(sizes[at]))
            .join('  ')
            .trimEnd(),
        );
      }
    };
    try {
      for await (const row of rows) {
        count++;
        if (this.isJson) await this.show(row);
        else lines.push(Object.values(columns).map((read) => cellOf(read(row))));
        if (!this.isJson && count >= MEASURED_ROWS) await flush();
      }
    } finally {
      if (!this.isJson && count > 0) await flush();
    }
    return count;
  }

  /**
   * @template T
   * @param {() => number} scanned
   * @param {() => Promise<T>} scan
   */
  async withProgress(scanned, scan) {
    const show = () => {
      this.#showsProgress = true;
      process.stderr.write(`${CLEAR_LINE}Scanned ${scanned().toLocaleString('en')} records...`);
    };
    const timer = process.stderr.isTTY ? setInterval(show, PROGRESS_MS) : undefined;
    try {
      return await scan();
    } finally {
      clearInterval(timer);
      this.#clearProgress();
    }
  }

  #clearProgress() {
    if (this.#showsProgress) process.stderr.write(CLEAR_LINE);
    this.#showsProgress = false;
  }

  /** Throws unless there is somebody to ask. */
  requirePerson() {
    if (process.stdin.isTTY) return;
    throw misused('This deletes records, and there is no terminal to ask on. Add --yes');
  }

  /** @param {string} question It throws unless the answer is yes. */
  async confirm(question) {
    const prompt = readline.createInterface({ input: process.stdin, output: process.stderr });
    const answer = await Promise.race([
      prompt.question(`${printable(question)} [y/N] `).catch(() => ''),
      once(prompt, 'close').then(() => ''),
    ]);
    prompt.close();
    if (!/^y(es)?$/i.test(answer.trim())) throw couldNot('Nothing was deleted');
  }
}

module.exports = { Terminal };
