'use strict';

// A client that is cheap enough for the server to be what is measured.

const net = require('node:net');
const { HOST } = require('../../__test__/support/servers');
const { newKey, quantile } = require('./work');

/** Sends `count` requests with fresh keys over kept connections, and checks every answer. */
async function load(port, { count, connections, body, answerText, path = '/pay', headers = {} }) {
  const latencies = [];
  const head = [
    `POST ${path} HTTP/1.1`,
    'Host: bench',
    'Content-Type: application/json',
    `Content-Length: ${body.length}`,
    ...Object.entries(headers).map(([name, value]) => `${name}: ${value}`),
  ].join('\r\n');
  let left = count;
  const connection = (resolve, reject) => {
    const socket = net.connect({ host: HOST, port, noDelay: true }).setEncoding('latin1');
    let key, sentAt, answer;
    function send() {
      if (left-- <= 0) return resolve(socket.destroy());
      [key, sentAt, answer] = [newKey(), performance.now(), ''];
      socket.cork();
      socket.write(`${head}\r\nIdempotency-Key: ${key}\r\n\r\n`);
      socket.write(body);
      socket.uncork();
    }
    socket.on('connect', send).on('error', reject);
    socket.on('data', (text) => {
      answer += text;
      if (!answer.endsWith('}')) return;
      if (!answer.startsWith('HTTP/1.1 201') || !answer.includes(answerText ?? key))
        return reject(new Error(answer));
      latencies.push(performance.now() - sentAt);
      send();
    });
  };
  const startedAt = performance.now();
  await Promise.all(Array.from({ length: connections }, () => new Promise(connection)));
  const rate = (count * 1000) / (performance.now() - startedAt);
  return { rate, p99Ms: quantile(latencies, 0.99) };
}

module.exports = { load };
