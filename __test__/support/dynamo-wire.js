'use strict';

// Stands between a client and dynalite, to show each request and to do what only DynamoDB would.

const { once } = require('node:events');
const http = require('node:http');
const { defer } = require('.');
const { dynamoClient } = require('./dynamo');
const { HOST } = require('./processes');

const JSON_TYPE = { 'Content-Type': 'application/x-amz-json-1.0' };
const THROTTLED = { __type: 'com.amazon#ProvisionedThroughputExceededException', message: 'Slow' };

async function forward(port, req, body) {
  const request = http.request({ host: HOST, port, method: 'POST', headers: req.headers });
  const [response] = await once(request.end(body), 'response');
  return [response.statusCode, JSON.parse(Buffer.concat(await response.toArray()))];
}

/**
 * Gives `{ port, requests, fault }`. `fault({ action, input })` may give `'throttle'`, `'silence'`,
 * `'lose reply'`, or a reply of its own.
 */
async function wireTo(port) {
  const { GetItemCommand } = require('@aws-sdk/client-dynamodb');
  const [wire, direct] = [{ requests: [], fault() {} }, dynamoClient(port)];

  /** dynalite leaves out the item that a failed condition is asked to return. */
  async function itemInTheWay({ TableName, Key, Item }) {
    const found = await direct.send(new GetItemCommand({ TableName, Key: Key ?? { id: Item.id } }));
    const asText = (_, it) => (it instanceof Uint8Array ? Buffer.from(it).toString('base64') : it);
    return found.Item && JSON.parse(JSON.stringify(found.Item, asText));
  }

  async function replyTo(req) {
    const body = Buffer.concat(await req.toArray());
    const request = { action: req.headers['x-amz-target'].split('.')[1], input: JSON.parse(body) };
    wire.requests.push(request);
    const fault = wire.fault(request);
    if (fault === 'silence') return new Promise(() => {});
    if (fault === 'throttle') return [400, THROTTLED];
    if (typeof fault === 'object') return [200, fault];
    const [status, reply] = await forward(port, req, body);
    if (fault === 'lose reply') throw new Error('The reply is lost');
    const wantsItem = request.input.ReturnValuesOnConditionCheckFailure === 'ALL_OLD';
    if (wantsItem && /ConditionalCheck/.test(reply.__type))
      reply.Item = await itemInTheWay(request.input);
    return [status, reply];
  }

  const server = http.createServer((req, res) =>
    replyTo(req).then(
      ([status, reply]) => res.writeHead(status, JSON_TYPE).end(JSON.stringify(reply)),
      () => res.destroy(),
    ),
  );
  await once(server.listen(0, HOST), 'listening');
  defer(() => (direct.destroy(), server.closeAllConnections(), server.close()));
  return Object.assign(wire, { port: server.address().port });
}

const isAnswer = ({ action, input }) => action === 'PutItem' && !input.Item.retain_ms;

module.exports = { isAnswer, wireTo };
