'use strict';

const { shortLived } = require('../../base/short-lived');
const { tooLarge } = require('../../http/problems');
const { requestOf: nodeRequestOf } = require('../node/request');
const { isAnswered } = require('./reply');

/** @import { IncomingMessage } from 'node:http' */
/** @import { FastifyReply, FastifyRequest } from 'fastify' */
/** @import { HttpRequest } from '../../http/decision' */

/** Keeps a body's bytes as the parser reads them. A schema then changes what that made of them. */
class BodyTap {
  /** @type {any[]} Strings, if the parser has set an encoding. */
  #chunks = [];
  #size = 0;
  #isOn = true;
  #limit;
  #req;

  /**
   * @param {IncomingMessage} req
   * @param {number} limit
   */
  constructor(req, limit) {
    this.#limit = limit;
    this.#req = req;
    // A `data` listener would start the flow before the parser is there.
    const { emit } = req;
    req.emit = shortLived((/** @type {any[]} */ ...args) => {
      if (this.#isOn && args[0] === 'data') this.#add(args[1]);
      return Reflect.apply(emit, req, args);
    });
  }

  /** @param {Buffer | string} chunk */
  #add(chunk) {
    this.#size += Buffer.byteLength(chunk);
    if (this.#size <= this.#limit) this.#chunks.push(chunk);
  }

  /** Stops, and gives the body if all of it has gone by. */
  take() {
    const [req, size, chunks] = [this.#req, this.#size, this.#chunks.splice(0)];
    this.#isOn = false;
    if (size > this.#limit) throw tooLarge(this.#limit);
    const isWhole = req.readableEnded || size >= Number(req.headers['content-length']);
    if (size === 0 || !isWhole) return undefined;
    return { sent: typeof chunks[0] === 'string' ? [chunks.join('')] : chunks };
  }
}

/**
 * @param {FastifyRequest} request
 * @param {FastifyReply} reply
 * @param {BodyTap} [tap]
 * @returns {HttpRequest}
 */
function requestOf(request, reply, tap) {
  const described = nodeRequestOf(request.raw, reply.raw, request);
  const { body, isOver } = described;
  if (tap) described.body = shortLived((maxBytes) => tap.take() ?? body(maxBytes));
  described.isOver = shortLived(() => isAnswered(reply) || isOver());
  return described;
}

module.exports = { BodyTap, requestOf };
