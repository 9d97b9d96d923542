'use strict';

const { changesToStore, snapshot } = require('../../http/header-changes');

/** @import { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http' */
/** @typedef {{ status: number, headers: OutgoingHttpHeaders }} Fields */

/**
 * The headers among the arguments of `writeHead`: an object, a list of pairs or a flat list.
 * @param {any[]} args
 */
function headersIn([, second, third]) {
  /** @type {Record<string, string | string[]>} */
  const headers = Object.create(null);
  const given = third ?? (typeof second === 'object' ? second : undefined);
  if (!given) return headers;
  const pairs = Array.isArray(given) ? given : Object.entries(given);
  const list = Array.isArray(pairs[0]) ? pairs.flat() : pairs;
  for (let at = 0; at < list.length; at += 2) {
    const name = String(list[at]).toLowerCase();
    const values = [headers[name] ?? [], list[at + 1]].flat().map(String);
    if (name) headers[name] = values.length === 1 ? values[0] : values;
  }
  return headers;
}

/**
 * Puts the arguments of `writeHead` on the response, and sends nothing.
 * @param {ServerResponse} res
 * @param {any[]} args
 */
function applyWriteHead(res, args) {
  res.statusCode = args[0];
  if (typeof args[1] === 'string') res.statusMessage = args[1];
  for (const [name, value] of Object.entries(headersIn(args))) res.setHeader(name, value);
}

/**
 * The status and headers of a response, as the handler and later middleware made them. Earlier
 * middleware also sets headers, inside the methods that it has wrapped. Those are left out: it will
 * set them again for a retry.
 */
class Head {
  /** @type {Fields | undefined} */
  #own;
  /** @type {Fields | undefined} As earlier middleware left them, if the head is still unsent. */
  #lastSeen;
  #before;
  #req;
  #res;

  /**
   * @param {IncomingMessage} req
   * @param {ServerResponse} res
   * @param {OutgoingHttpHeaders} [before] Those that earlier middleware has set.
   */
  constructor(req, res, before = snapshot(res)) {
    this.#req = req;
    this.#res = res;
    this.#before = before;
  }

  /** Whether the handler has called a method that sends the head. */
  get isBegun() {
    return this.#own !== undefined;
  }

  /** 0 until it is begun. */
  get status() {
    return this.#own?.status ?? 0;
  }

  /** @param {string} name In lower case. */
  has(name) {
    return this.#own?.headers[name] !== undefined;
  }

  /** The changes to the headers, as a record holds them. */
  get changes() {
    return this.#own ? JSON.stringify(changesToStore(this.#own.headers, this.#before)) : '{}';
  }

  /**
   * The changes so far, with more on top.
   * @param {OutgoingHttpHeaders} given
   */
  changesWith(given) {
    return changesToStore(Object.assign(snapshot(this.#res), given), this.#before);
  }

  /** Whether Node drops whatever is written as the body. */
  isBodiless(fields = this.#own) {
    const { method, httpVersionMajor } = this.#req;
    const status = fields?.status;
    if (status === 205) return httpVersionMajor === 2 || method === 'HEAD';
    return status === 204 || status === 304 || method === 'HEAD';
  }

  /** After how many bytes the client takes the body for whole. Infinity if only `end` tells it. */
  bodyLength(fields = this.#own) {
    return this.isBodiless(fields) ? 0 : Number(fields?.headers['content-length'] ?? Infinity);
  }

  /**
   * The head that a call from the handler's side is about to send, or undefined if that is the one
   * already accepted. A head stays open to change after the first call if earlier middleware
   * buffers the body, or if the client has left.
   * @param {any[]} [args] Those of `writeHead`, if that is the call.
   * @returns {Fields | undefined}
   */
  read(args) {
    const [res, own, lastSeen] = [this.#res, this.#own, this.#lastSeen];
    if (own && (res.headersSent || !lastSeen)) return undefined;
    const status = (args ? args[0] : res.statusCode) | 0;
    const headers = snapshot(res);
    if (args && args.length > 1) Object.assign(headers, headersIn(args));
    if (!own || !lastSeen) return { status, headers };

    const changed = Object.keys({ ...lastSeen.headers, ...headers }).filter(
      (name) => String(headers[name]) !== String(lastSeen.headers[name]),
    );
    if (changed.length === 0 && status === lastSeen.status) return undefined;
    const merged = Object.assign(Object.create(null), own.headers);
    for (const name of changed) {
      if (headers[name] === undefined) delete merged[name];
      else merged[name] = headers[name];
    }
    return { status: status === lastSeen.status ? own.status : status, headers: merged };
  }

  /** @param {Fields} fields From `read`. */
  accept(fields) {
    this.#own = fields;
  }

  /** Call it when earlier middleware has had its turn, so that `read` skips what it changed. */
  skipChanges() {
    const res = this.#res;
    if (!res.headersSent) this.#lastSeen = { status: res.statusCode | 0, headers: snapshot(res) };
  }
}

module.exports = { Head, applyWriteHead };
