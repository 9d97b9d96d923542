'use strict';

// A value is one line about its state, and then the record:
//   p1 <token> <retainMs> <n: new | r: recovered>     a reservation
//   d1 <receipt>                                      an answer
// Any other value, such as tenant-idempotency's JSON, is a record by itself.

const { createHash } = require('node:crypto');
const { failure } = require('../../base/errors');
const { SendAlone } = require('../batcher');
const { heldReservation } = require('../contract');

/** @import { Held, Op, Reserved } from '../contract' */

/**
 * Each call is one key and four arguments: a verb, what to match, milliseconds and a value. The last
 * two are the size of the largest value to give, or 0 for any, and the database to select, or -1.
 *
 * A call that fails among others asks to be sent alone. It then fails as a Redis error, which is
 * what a client's hooks (`reconnectOnError`) look for.
 */
const SCRIPT = String.raw`
local call, match, sub, find = redis.call, string.match, string.sub, string.find
local LEASE = '^p1 (%S+) (%d+) (%a)\n'
local largest, hasMetLarge = tonumber(ARGV[#ARGV - 1]), false
if ARGV[#ARGV] ~= '-1' then call('SELECT', ARGV[#ARGV]) end

local function sendAlone(bytes)
  hasMetLarge = hasMetLarge or bytes > 0
  return { '', bytes, 'alone' }
end

local function put(key, value, ms)
  if ms ~= '0' then call('SET', key, value, 'PX', ms) else call('DEL', key) end
  return 1
end

local function apply(key, verb, given, ms, value)
  local isLimited = largest > 0 and (verb == 'reserve' or verb == 'read')
  if isLimited and hasMetLarge then
    local bytes = call('STRLEN', key)
    if bytes > largest then return sendAlone(bytes) end
  end
  local held = call('GET', key)
  if not held then return verb == 'reserve' and put(key, value, ms) or 0 end
  if isLimited and #held > largest then return sendAlone(#held) end
  local owner, retain, origin = match(held, LEASE)

  if verb == 'reserve' then
    if not owner then return { held } end
    if owner == match(value, LEASE) then
      put(key, held, ms)
      return origin == 'r' and 2 or 1
    end
    local left = call('PTTL', key)
    if owner ~= given or left > tonumber(retain) then return { held, left } end
    put(key, (string.gsub(value, ' n\n', ' r\n', 1)), ms)
    return 2
  elseif verb == 'complete' then
    if owner == given then return put(key, value, ms) end
    return match(held, '^d1 %S+') == match(value, '^d1 %S+') and 1 or 0
  elseif verb == 'saveSteps' then
    local mustHaveLapsed, from = match(given, '^(%a) (.*)')
    if owner == match(value, LEASE) then return 1 end
    if owner ~= from or mustHaveLapsed == 'y' and call('PTTL', key) > tonumber(retain) then return 0 end
    return put(key, value, ms)
  elseif verb == 'read' then
    return { held, call('PTTL', key) }
  elseif verb == 'forget' then
    if owner and call('PTTL', key) > tonumber(retain) then return 0 end
    if find(held, '^{"state":"in_flight"') then return 0 end
    if given ~= (owner or match(held, '^d1 ([^\n]*)') or '') then return 0 end
    return call('DEL', key)
  elseif verb == 'replace' then
    local line = match(held, '^[pd]1 [^\n]*\n')
    if sub(held, #(line or '') + 1) ~= given then return 0 end
    call('SET', key, (line or 'd1 resealed\n') .. value, 'KEEPTTL')
    return 1
  elseif verb == 'resolve' then
    if match(held, '^d1 %S+') == match(value, '^d1 %S+') then return 1 end
    if owner and call('PTTL', key) > tonumber(retain) then return 0 end
    if sub(held, #(match(held, '^[pd]1 [^\n]*\n') or '') + 1) ~= given then return 0 end
    return put(key, value, ms)
  elseif owner ~= given then
    return 0
  elseif verb == 'renew' then
    return call('PEXPIRE', key, string.format('%.0f', ms + retain))
  elseif origin == 'r' then
    return put(key, 'p1 ' .. value .. sub(held, 4 + #owner), retain)
  end
  return call('DEL', key)
end

local replies = {}
for at = 1, #KEYS do
  local ok, reply = pcall(apply, KEYS[at], unpack(ARGV, at * 4 - 3, at * 4))
  if not ok and #KEYS == 1 then
    return { err = type(reply) == 'table' and reply.err or tostring(reply) }
  end
  replies[at] = ok and reply or sendAlone(0)
end
return replies
`;

/**
 * The number of the connection's database, found by leaving a mark and looking for it in each. It is
 * -1 where SELECT is not allowed. A SELECT in a script does not change the connection.
 */
const WHICH_DATABASE = `
redis.call('SET', KEYS[1], '1', 'PX', 10000)
local db = 0
while true do
  local isOpen = not redis.pcall('SELECT', db).err
  if isOpen and redis.call('DEL', KEYS[1]) == 1 then return db end
  if not isOpen and db >= 15 then return -1 end
  db = db + 1
end`;

/**
 * A page of keys. It takes the database or -1, a cursor, a pattern, a count, and what values
 * must start with. A key whose value it may not look at is given too.
 */
const SCAN = `
if ARGV[1] ~= '-1' then redis.call('SELECT', ARGV[1]) end
local page, start, keys = redis.call('SCAN', ARGV[2], 'MATCH', ARGV[3], 'COUNT', ARGV[4]), ARGV[5], {}
if start == '' then return page end
for _, key in ipairs(page[2]) do
  local found = redis.pcall('GETRANGE', key, 0, #start - 1)
  if found == start or type(found) ~= 'string' then keys[#keys + 1] = key end
end
return { page[1], keys }`;

const SCRIPT_SHA = createHash('sha1').update(SCRIPT).digest('hex');
const RECOVERED = 2;

/**
 * @param {Op} op
 * @param {any} call
 * @returns {[given: string, ms: string, value: string]}
 */
function argumentsOf(op, call) {
  switch (op) {
    case 'reserve': {
      const value = `p1 ${call.token} ${call.retainMs} n\n${call.record}`;
      return [call.replacing ?? '', String(call.leaseMs + call.retainMs), value];
    }
    case 'saveSteps': {
      const given = `${call.ifAbandoned ? 'y' : 'n'} ${call.token}`;
      const value = `p1 ${call.nextToken} ${call.retainMs} r\n${call.record}`;
      return [given, String(call.leaseMs + call.retainMs), value];
    }
    case 'complete':
    case 'resolve':
      return [call.from ?? call.token, String(call.ttlMs), `d1 ${call.receipt}\n${call.record}`];
    case 'renew':
      return [call.token, String(call.leaseMs), ''];
    case 'release':
      return [call.token, '', call.restoring ?? `~${call.token}`];
    case 'forget':
      return [call.from, '', ''];
    case 'replace':
      return [call.from, '', call.to];
    default:
      return ['', '', ''];
  }
}

/**
 * @param {string} value
 * @param {number} remainingMs
 * @returns {Held}
 */
function heldOf(value, remainingMs) {
  const lineEnd = value.indexOf('\n');
  const record = value.slice(lineEnd + 1);
  if (value.startsWith('d1 ')) {
    return { state: 'completed', record, remainingMs, receipt: value.slice(3, lineEnd) };
  }
  const lease = /^p1 (\S+) (\d+) /.exec(value);
  if (lease) return heldReservation(record, lease[1], Number(lease[2]), remainingMs);
  const state = value.startsWith('{"state":"in_flight"') ? 'in_flight' : 'completed';
  return { state, record: value, remainingMs };
}

/**
 * @param {Op} op
 * @param {unknown} reply Clients can be set to give numbers as strings, and strings as Buffers.
 * @returns {Reserved | Held | SendAlone | Error | boolean | null}
 */
function replyOf(op, reply) {
  if (Array.isArray(reply)) {
    const number = Number(reply[1] ?? 0);
    return reply.length < 3 ? heldOf(String(reply[0]), number) : new SendAlone(number);
  }
  const flag = Number(reply);
  if (op === 'read') return null;
  if (op !== 'reserve') return flag === 1;
  if (flag === 1 || flag === RECOVERED) return { state: 'reserved', recovered: flag === RECOVERED };
  return failure('the Redis client gave an unexpected reply', 'ADAPTER_REPLY');
}

module.exports = { SCAN, SCRIPT, SCRIPT_SHA, WHICH_DATABASE, argumentsOf, replyOf };
