'use strict';

// The guard's `onSend` hook runs before all others. So it stores what the route made, and a replay
// goes through the other hooks once, as the first response did.

const { isStream } = require('../../base/is-stream');
const { Readable } = require('node:stream');
const { createSlot } = require('../../base/short-lived');
const {
  applyHeaders,
  changedSince,
  changesToStore,
  formOf,
  headOf,
  isJsonType,
  snapshot,
} = require('../../http/header-changes');
const { PLAIN_ROUTE, isBodiless } = require('../../http/saved-answer');
const { guessSender } = require('../../http/statuses');
const { isResponse, settleResponse } = require('../fetch/response');
const { respond } = require('../node/replay');
const { departureOf } = require('../node/request');
const { watchAbort, watchRawWrites } = require('../node/watch');
const { relayStream } = require('../streams');
const { routeOf } = require('./route');

/** @import { OutgoingHttpHeaders } from 'node:http' */
/** @import { FastifyReply } from 'fastify' */
/** @import { Slot } from '../../base/short-lived' */
/** @import { HttpResponse } from '../../http/decision' */
/** @import { Exchange, Sender } from '../../http/exchange' */
/** @import { Route } from '../../http/saved-answer' */
/** @import { RouteRecord } from './route' */

/** @type {Slot<FastifyReply, (payload: any) => unknown>} */
const replacers = createSlot();
/** @type {WeakSet<FastifyReply>} Sent with no replacer. They may still be in an async hook. */
const underWay = new WeakSet();

/** @type {(request: unknown, reply: FastifyReply, payload: unknown, done: Function) => unknown} */
function onSend(_request, reply, payload, done) {
  const replace = replacers.get(reply);
  if (!replace) return void (underWay.add(reply), done());
  const replaced = replace(payload);
  if (!(replaced instanceof Promise)) return void (reply.sent || done(null, replaced));
  // With no guard it would have left by now, and Fastify sends again a reply that has not.
  Object.defineProperty(reply, 'sent', { value: true, configurable: true });
  const [status, headers] = [reply.statusCode, snapshot(reply)];
  const letGo = () => (Reflect.deleteProperty(reply, 'sent'), restoreHead(reply, status, headers));
  replaced
    .then(
      (result) => (letGo(), done(null, result)),
      (error) => (letGo(), done(error)),
    )
    // `done` goes on to write the response, which throws at a bad header or payload.
    .catch((error) => done(error));
}

/**
 * Undoes what a handler did to a reply that it had already sent.
 * @param {FastifyReply} reply
 * @param {number} status
 * @param {OutgoingHttpHeaders} headers
 */
function restoreHead(reply, status, headers) {
  reply.raw.statusCode = status;
  for (const name in changedSince(snapshot(reply), headers)) {
    reply.removeHeader(name);
    if (name in headers) reply.header(name, headers[name]);
  }
}

/** @param {RouteRecord} route */
function hookSending(route) {
  if (route.onSend?.[0] !== onSend) route.onSend = [onSend, ...(route.onSend ?? [])];
}

/** Whether something has answered, even if Fastify does not count the reply as sent yet. */
const isAnswered = (/** @type {FastifyReply} */ reply) => reply.sent || underWay.has(reply);

/**
 * @param {FastifyReply} reply
 * @param {(payload: any) => unknown} replace Gives the payload to send in place of each.
 */
function replacePayloads(reply, replace) {
  hookSending(routeOf(reply.request));
  replacers.set(reply, replace);
}

/**
 * Sends a replay or a refusal past the hooks.
 * @param {FastifyReply} reply
 * @param {HttpResponse} response
 */
function respondPast(reply, response) {
  const { raw } = reply.hijack();
  for (const [name, value = ''] of Object.entries(reply.getHeaders())) raw.setHeader(name, value);
  respond(raw, response);
}

/**
 * Makes a replay or a refusal of whatever the reply sends next.
 * @param {FastifyReply} reply
 * @param {() => HttpResponse} responseOf
 */
function answerWith(reply, responseOf) {
  const type = reply.getHeader('content-type');
  replacePayloads(reply, () => {
    // If a later hook fails, the error's response comes by too.
    replacers.set(reply, undefined);
    const response = responseOf();
    const { status, body } = response;
    if (type === undefined) reply.removeHeader('content-type');
    if (response.form === 'raw') return respondPast(reply, response);
    const headers = {
      getHeader: reply.getHeader.bind(reply),
      setHeader: reply.header.bind(reply),
      removeHeader: reply.removeHeader.bind(reply),
    };
    applyHeaders(headers, response);
    const form = formOf(response, reply.code(status).getHeader('content-type'));
    if (form === 'stream') return Readable.from([body], { objectMode: false });
    if (body.length === 0 && form !== 'text') return null;
    return form === 'text' || form === 'json' ? body.toString() : body;
  });
}

/** @type {(reply: any, status: number) => any} */
const serializerFor = (reply, status) =>
  [status, `${String(status)[0]}xx`, 'default']
    .map((name) => reply.getSerializationFunction(name))
    .find(Boolean);

/**
 * Whether a value may lose fields by more than `serialize` knows of: in a hook, or to the schema of
 * a status that the handler has yet to set.
 * @param {FastifyReply} reply
 * @param {number} status
 */
function hasFilter(reply, status) {
  const statuses = Object.keys(reply.request.routeOptions.schema?.response ?? {});
  const hasOtherSchema = statuses.some((it) => it.startsWith('2')) && !serializerFor(reply, status);
  return Boolean(routeOf(reply.request).preSerialization?.length) || hasOtherSchema;
}

/**
 * JSON as the route's response schema makes it.
 * @param {any} reply
 * @param {unknown} value
 * @param {number} status
 * @param {string} type
 */
function serialize(reply, value, status, type) {
  // `reply.serialize` overlooks a schema that is given for each content type.
  const schema = serializerFor(reply, status);
  const ofType = schema?.[type.split(';')[0].trim().toLowerCase()] ?? schema?.['*/*'];
  if (ofType) return ofType(value);
  const { statusCode } = reply.raw;
  reply.raw.statusCode = status;
  try {
    return reply.serialize(value);
  } finally {
    reply.raw.statusCode = statusCode;
  }
}

/**
 * Gives the payload to send, or a promise of it if the key is not settled yet.
 * @param {FastifyReply} reply
 * @param {any} payload
 * @param {Exchange} exchange
 * @param {(headers?: object) => OutgoingHttpHeaders} changesWith
 */
function settle(reply, payload, exchange, changesWith) {
  const { statusCode: status } = reply;
  const leaving = () => ({ departure: departureOf(reply.request.raw, reply.raw) });
  if (isResponse(payload)) return settleResponse(exchange, payload, changesWith, leaving);
  const isEmpty = payload === undefined || payload === null || isBodiless(status);
  if (!isEmpty && isStream(payload)) {
    const [head, length] = [headOf(changesWith(), 'stream'), reply.getHeader('content-length')];
    return relayStream(payload, exchange, { status, head, length, ...leaving() });
  }
  const isText = typeof payload === 'string';
  const isJson = isText && isJsonType(reply.getHeader('content-type'));
  const head = headOf(changesWith(), isEmpty || isJson ? undefined : isText ? 'text' : 'bytes');
  const body = isEmpty ? '' : isText || Buffer.isBuffer(payload) ? payload : undefined;
  const settling = exchange.answerWith(status, head, body);
  return settling instanceof Promise ? settling.then(() => payload) : payload;
}

/**
 * Settles the key with the reply's response, however that is sent.
 * @param {FastifyReply} reply
 * @param {Exchange} exchange
 * @param {boolean} isFiltered Whether a framework on top may change the handler's value.
 * @param {(status: number) => Sender} senderOf Who sends through the reply while the handler runs.
 */
function watchReply(reply, exchange, isFiltered, senderOf) {
  const { request } = reply;
  const headers = () => snapshot(reply);
  const before = headers();
  const changesWith = (given = {}) => changesToStore(Object.assign(headers(), given), before);
  const raw = watchRawWrites(request.raw, reply.raw, exchange, before, guessSender);
  /** @returns {Route} */
  const route = () => ({
    status: reply.statusCode,
    isFiltered: (status) => isFiltered || hasFilter(reply, status),
    headersWith: changesWith,
    toJson: (value, status, type) => serialize(reply, value, status, type),
    typeOfText: PLAIN_ROUTE.typeOfText,
  });
  exchange.attach(route, watchAbort(request, request.raw));
  replacePayloads(reply, (payload) => {
    // One that may yet prove to be the handler's is recorded.
    const isOthers = exchange.overtaking && (exchange.overtaking.answer || exchange.hasEnded);
    if (raw.isBegun || exchange.isSettled || isOthers) return payload;
    const isStreamed = isStream(payload) || isResponse(payload);
    // A later hook may commit a transaction, or fail and send an error through here again.
    raw.awaitDelivery(isStreamed);
    if (payload && typeof payload !== 'string' && !Buffer.isBuffer(payload))
      replacers.set(reply, undefined);
    const status = isResponse(payload) ? payload.status : reply.statusCode;
    if (!exchange.hasEnded) exchange.begin(status, senderOf(status));
    return exchange.overtaking && isStreamed
      ? payload
      : settle(reply, payload, exchange, changesWith);
  });
  return { raw, route };
}

module.exports = { answerWith, hookSending, isAnswered, respondPast, watchReply };
