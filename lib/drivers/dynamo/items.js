'use strict';
// An item is `{ id, token, record, expires_ms, expires_at }`, the last in seconds for DynamoDB's own
// sweep. A reservation also has `retain_ms`, `retain_s`, `recovered`, `lease_ends_ms` and `lapses_ms`.

/** @import { Held, Reserve } from '../contract' */
/** @typedef {Record<string, any>} Item */

/** There is no server clock, so a lease is honoured for this much longer than its owner counts on. */
const CLOCK_TOLERANCE = 1 / 3;

const S = (/** @type {string} */ text) => ({ S: text });
const N = (/** @type {number} */ number) => ({ N: String(Math.ceil(number)) });
const B = (/** @type {string} */ text) => ({ B: Buffer.from(text) });

/** @param {number} leaseMs One that is ended on purpose has ended by every clock. */
function leaseOf(leaseMs) {
  const now = Date.now();
  const lastsUntil = now + leaseMs * (1 + CLOCK_TOLERANCE);
  return { endsAt: now + leaseMs, lapsesAt: leaseMs > 0 ? lastsUntil : 0, lastsUntil };
}

/** @type {(key: string, token: string, record: string, expiresMs: number) => Item} */
const itemOf = (key, token, record, expiresMs) => ({
  id: S(key),
  token: S(token),
  record: B(record),
  expires_ms: N(expiresMs),
  expires_at: N(expiresMs / 1000),
});

/** @type {(call: Reserve, recovered: boolean) => Item} */
function reservationOf({ key, token, record, leaseMs, retainMs }, recovered) {
  const { endsAt, lapsesAt, lastsUntil } = leaseOf(leaseMs);
  return {
    ...itemOf(key, token, record, lastsUntil + retainMs),
    retain_ms: N(retainMs),
    retain_s: N(retainMs / 1000),
    recovered: { BOOL: recovered },
    lease_ends_ms: N(endsAt),
    lapses_ms: N(lapsesAt),
  };
}

/**
 * The update that gives a reservation a token and a lease.
 * @param {string} token
 * @param {number} leaseMs
 */
function leasing(token, leaseMs) {
  const { endsAt, lapsesAt, lastsUntil } = leaseOf(leaseMs);
  return {
    UpdateExpression:
      'SET #token = :next, lease_ends_ms = :ends, lapses_ms = :lapses, ' +
      'expires_ms = retain_ms + :ms, expires_at = retain_s + :seconds',
    values: {
      next: S(token),
      ends: N(endsAt),
      lapses: N(lapsesAt),
      ms: N(lastsUntil),
      seconds: N(lastsUntil / 1000),
    },
  };
}

/** @type {(item: Item | undefined) => Held | null} Null if it has expired. */
function heldOf(item) {
  const now = Date.now();
  const remainingMs = item ? Number(item.expires_ms?.N) - now : 0;
  if (!item || !(remainingMs > 0)) return null;
  const [record, token] = [Buffer.from(item.record.B).toString(), item.token.S];
  if (!item.retain_ms) return { state: 'completed', record, remainingMs, receipt: token };
  if (Number(item.lapses_ms.N) <= now) return { state: 'abandoned', record, remainingMs, token };
  return {
    state: 'in_flight',
    record,
    token,
    remainingMs: Math.max(1, item.lease_ends_ms.N - now),
  };
}

module.exports = { B, N, S, heldOf, itemOf, leasing, reservationOf };
