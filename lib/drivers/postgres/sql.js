'use strict';

// The table is tenant-idempotency's. In a row of ours, `value` is the record as a JSON string,
// `token` is the owner's token or the save's receipt, and a reservation's `metadata` holds its
// retention. A row of theirs lacks `token` or `value`.
//
// Every statement that writes several rows locks them in one order, so batches cannot deadlock.

const NOW = 'statement_timestamp()';
const IN_ORDER = 'ORDER BY key COLLATE "C"';
const RETAIN_MS = `coalesce((t.metadata ->> 'retainMs')::float8, 0)`;

const later = (/** @type {string} */ ms) => `${NOW} + (${ms}) * interval '1 millisecond'`;

const RECORD = `CASE WHEN t.token IS NOT NULL AND t.value IS NOT NULL THEN t.value #>> '{}'
  ELSE jsonb_build_object('state', t.state, 'value', t.value, 'metadata', t.metadata)::text END`;

/** All text, so that the pool's own type parsers change nothing. */
const HELD = `t.key, t.state, t.token, t.value::text, t.metadata::text,
  date_part('epoch', t.expires_at - ${NOW})::text AS seconds`;

/** As a difference, or the planner might reach one key through the index of expiries. */
const IS_LIVE = `t.expires_at - ${NOW} > interval '0'`;

const LAPSED = `t.expires_at <= ${later(RETAIN_MS)}`;

/** @param {string} table A checked identifier. */
const schemaSql = (table) => `CREATE TABLE IF NOT EXISTS ${table} (
  key TEXT PRIMARY KEY,
  state TEXT NOT NULL CHECK (state IN ('in_flight', 'completed')),
  token TEXT,
  value JSONB,
  metadata JSONB,
  expires_at TIMESTAMPTZ NOT NULL,
  created_at TIMESTAMPTZ NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS ${table.replace('.', '_')}_expires_at_idx ON ${table} (expires_at);`;

/** @param {string} table A checked identifier. */
function statements(table) {
  /**
   * The calls whose token still owns their row, with those rows locked.
   * @param {string} arrays
   * @param {string} names
   */
  const owned = (arrays, names, owns = `t.state = 'in_flight' AND t.token = c.token`) => `owned AS (
    SELECT * FROM (
      SELECT * FROM unnest($1::text[], $2::text[]${arrays})
        WITH ORDINALITY AS c (key, token${names}, at) ${IN_ORDER}
    ) c, LATERAL (
      SELECT t.metadata ->> 'recovered' AS recovered FROM ${table} t
      WHERE t.key = c.key AND (${owns}) FOR UPDATE
    ) locked)`;
  const IS_OWNED = 't.key = ANY ($1) AND t.key = owned.key';
  const saveOne = `UPDATE ${table} SET state = 'completed', token = $3, value = to_jsonb($4::text),
      metadata = NULL, expires_at = ${later('$5::float8')}
    WHERE key = $1 AND (state = 'in_flight' AND token = $2 OR token = $3)`;
  const INSERT = `INSERT INTO ${table} AS t (key, state, token, value, metadata, expires_at)`;
  /**
   * Leaves out the rows in sight, or the batch would wait for any transaction that is saving one.
   * @param {string} isHeld
   */
  const insertUnless = (isHeld) => `${INSERT}
    SELECT key, 'in_flight', token, to_jsonb(record), jsonb_build_object('retainMs', retain),
      ${later('lease + retain')}
    FROM unnest($1::text[], $2::text[], $3::text[], $4::float8[], $5::float8[])
      AS c (key, token, record, lease, retain)
    WHERE key NOT IN (SELECT key FROM ${table} t WHERE key = ANY ($1) AND ${isHeld}) ${IN_ORDER}`;

  return {
    insertNew: `${insertUnless('true')} ON CONFLICT (key) DO NOTHING RETURNING key`,

    insertOne: `${INSERT} VALUES ($1, 'in_flight', $2, $3, $4, ${later('$5::float8')})
      ON CONFLICT (key) DO NOTHING`,

    insertOverExpired: `${insertUnless(IS_LIVE)}
      ON CONFLICT (key) DO UPDATE SET state = 'in_flight', token = excluded.token,
        value = excluded.value, metadata = excluded.metadata, expires_at = excluded.expires_at,
        created_at = ${NOW}
      WHERE t.expires_at <= ${NOW} RETURNING key`,

    takeOver: `UPDATE ${table} t SET token = $2, value = to_jsonb($3::text),
        metadata = jsonb_build_object('retainMs', $5::float8, 'recovered', true),
        expires_at = ${later('$4::float8 + $5::float8')}
      WHERE key = $1 AND state = 'in_flight' AND (token = $2 OR token = $6 AND ${LAPSED})
      RETURNING 1`,

    complete: `WITH ${owned(
      ', $3::text[], $4::text[], $5::float8[]',
      ', receipt, record, ttl',
      `t.state = 'in_flight' AND t.token = c.token OR t.token = c.receipt`,
    )}
      UPDATE ${table} t SET state = 'completed', token = owned.receipt,
        value = to_jsonb(owned.record), metadata = NULL, expires_at = ${later('owned.ttl')}
      FROM owned WHERE ${IS_OWNED} RETURNING owned.at::text`,

    // Planning a batch takes longer than running a lone save.
    completeOne: saveOne,

    renew: `WITH ${owned(', $3::float8[]', ', lease')}
      UPDATE ${table} t SET expires_at = ${later(`owned.lease + ${RETAIN_MS}`)}
      FROM owned WHERE ${IS_OWNED} RETURNING owned.at::text`,

    release: `WITH ${owned('', '')}, freed AS (
        DELETE FROM ${table} t USING owned WHERE ${IS_OWNED} AND owned.recovered IS NULL
        RETURNING owned.at::text
      ), abandoned AS (
        UPDATE ${table} t SET token = '~' || t.token, expires_at = ${later(RETAIN_MS)}
        FROM owned WHERE ${IS_OWNED} AND owned.recovered IS NOT NULL RETURNING owned.at::text
      )
      SELECT * FROM freed UNION ALL SELECT * FROM abandoned`,

    read: `SELECT ${HELD} FROM ${table} t WHERE key = ANY ($1::text[]) AND ${IS_LIVE}`,

    // Expired or not, as in a save.
    isOwner: `SELECT 1 FROM ${table} WHERE key = $1 AND token = $2`,

    forget: `DELETE FROM ${table} t
      WHERE key = $1 AND ${IS_LIVE} AND (state = 'completed' OR ${LAPSED}) RETURNING 1`,

    sweep: `WITH swept AS (
        DELETE FROM ${table} WHERE key = ANY (ARRAY(SELECT key FROM ${table}
          WHERE expires_at <= ${NOW} ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))
        RETURNING 1
      )
      SELECT count(*)::text FROM swept`,

    scan: `SELECT key, ${RECORD} AS record FROM ${table} t
      WHERE key > $1 AND ${IS_LIVE} ORDER BY key LIMIT $2`,

    replace: `UPDATE ${table} t SET value = to_jsonb($3::text), token = coalesce(token, 'resealed'),
        metadata = CASE WHEN state = 'in_flight' THEN metadata END
      WHERE key = $1 AND ${RECORD} = $2 RETURNING 1`,

    // The mark is gone if the handler ended the transaction itself. The timeout frees the row if
    // this process stalls before its COMMIT.
    completeInTransaction: `WITH saved AS (
        ${saveOne} AND current_setting('oncekey.open', true) = 'yes'
        RETURNING 1
      )
      SELECT (SELECT count(*)::text FROM saved) AS saved,
        current_setting('oncekey.open', true) AS open,
        set_config('idle_in_transaction_session_timeout', $6, true)`,
  };
}

const BEGIN = `BEGIN; SET LOCAL oncekey.open = 'yes'`;

const READ_MARK = `SELECT current_setting('oncekey.open', true) AS open`;

module.exports = { BEGIN, READ_MARK, schemaSql, statements };
