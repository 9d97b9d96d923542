'use strict';

// The table is tenant-idempotency's. In a row of ours, `value` is the record as a JSON string,
// `token` is the owner's token or the save's receipt, and a reservation's `metadata` holds its
// retention. A row of theirs lacks `token` or `value`.
//
// No statement waits for a row that someone else has locked, since its whole batch would wait too.
// Those that insert several rows do so in one order, so batches cannot deadlock.

const NOW = 'statement_timestamp()';
const RETAIN_MS = `coalesce((t.metadata ->> 'retainMs')::float8, 0)`;
const SKIP_LOCKED = 'FOR UPDATE SKIP LOCKED';
/** "oncekey" in ASCII, as the key of an advisory lock. */
const SCHEMA_LOCK = '31365095597237625';

const later = (/** @type {string} */ ms) => `${NOW} + (${ms}) * interval '1 millisecond'`;

const RECORD = `CASE WHEN t.token IS NOT NULL AND t.value IS NOT NULL THEN t.value #>> '{}'
  ELSE jsonb_build_object('state', t.state, 'value', t.value, 'metadata', t.metadata)::text END`;

/** As a difference, or the planner might reach one key through the index of expiries. */
const IS_LIVE = `t.expires_at - ${NOW} > interval '0'`;

/** All text, so that the pool's own type parsers change nothing. */
const ROW = `t.key, t.state, t.token, t.metadata::text,
  date_part('epoch', t.expires_at - ${NOW})::text AS seconds`;

const ANSWERED = `state = 'completed', metadata = NULL`;
const recovered = (/** @type {string} */ retainMs) =>
  `metadata = jsonb_build_object('retainMs', ${retainMs}, 'recovered', true)`;
const LAPSED = `t.expires_at <= ${later(RETAIN_MS)}`;

// Two settings last as long as a transaction. `oncekey.open` shows that two statements ran in the
// same one, and `oncekey.saved` lists the receipts of the saves that it has yet to commit.
const MARK = `SELECT set_config('oncekey.open', 'yes', true) AS open`;
const READ_MARK = `SELECT current_setting('oncekey.open', true) AS open`;
const IS_MARKED = `current_setting('oncekey.open', true) = 'yes'`;
const SAVED = `current_setting('oncekey.saved', true)`;

/**
 * Whether a list that `oncekey.saved` gave holds `receipt`.
 * @param {string | null} saved
 * @param {string | null} receipt
 */
const isAmong = (saved, receipt) => Boolean(receipt) && `${saved} `.includes(` ${receipt} `);

/**
 * `IF NOT EXISTS` alone fails when two processes race, and for an index it first takes a lock that
 * waits for VACUUM and stops every write meanwhile.
 * @param {string} table A checked identifier.
 */
function schemaSql(table) {
  const index = `${table.replace('.', '_')}_expires_at_idx`;
  const schema = table.includes('.') ? `'${table.split('.')[0]}'` : 'quote_ident(current_schema())';
  const isMissing = (/** @type {string} */ name) => `to_regclass(${schema} || '.${name}') IS NULL`;
  return `DO $$
BEGIN
  PERFORM pg_advisory_xact_lock(${SCHEMA_LOCK});
  IF ${isMissing(table.slice(table.indexOf('.') + 1))} THEN
    CREATE TABLE IF NOT EXISTS ${table} (
      key TEXT PRIMARY KEY,
      state TEXT NOT NULL CHECK (state IN ('in_flight', 'completed')),
      token TEXT,
      value JSONB,
      metadata JSONB,
      expires_at TIMESTAMPTZ NOT NULL,
      created_at TIMESTAMPTZ NOT NULL DEFAULT now()
    );
  END IF;
  IF ${isMissing(index)} THEN
    CREATE INDEX IF NOT EXISTS ${index} ON ${table} (expires_at);
  END IF;
END
$$;`;
}

/**
 * A statement whose name ends in `One` does for a lone call what its namesake does for a batch,
 * since planning a batch takes longer than running one call.
 * @param {string} table A checked identifier.
 * @param {boolean} [isOwn] False if a statement may run in a transaction of the app's.
 */
function statements(table, isOwn = true) {
  const XID = isOwn ? '' : ', txid_current_if_assigned()::text AS xid';
  const RETURNING_XID = XID && `RETURNING key${XID}`;

  /**
   * The calls whose row meets `condition`, with those rows locked.
   * @param {string} arrays
   * @param {string} names
   * @param {string} condition
   */
  const matched = (arrays, names, condition) => `matched AS (
    SELECT * FROM unnest($1::text[], $2::text[]${arrays}) WITH ORDINALITY AS c (key, token${names}, at),
    LATERAL (
      SELECT t.metadata ->> 'recovered' AS recovered FROM ${table} t
      WHERE t.key = c.key AND (${condition}) ${SKIP_LOCKED}
    ) locked)`;
  const IS_MATCHED = 't.key = ANY ($1) AND t.key = matched.key';
  const IS_OWNED = `t.state = 'in_flight' AND t.token = c.token`;

  /**
   * Changes one row, and says how many matched, so that a locked row is told from a missing one.
   * @param {string} change
   * @param {string} condition
   */
  const unlessLocked = (change, condition) => `WITH changed AS (
      ${change} WHERE key = (SELECT key FROM ${table} t WHERE key = $1 AND ${condition} ${SKIP_LOCKED})
      RETURNING key${XID}
    )
    SELECT (SELECT count(*)::text FROM changed) AS changed, count(*)::text AS matched
      ${XID && ', (SELECT xid FROM changed) AS xid'}
    FROM ${table} t WHERE key = $1 AND ${condition}`;

  const SAVE = `UPDATE ${table} SET state = 'completed', token = $3, value = to_jsonb($4::text),
    metadata = NULL, expires_at = ${later('$5::float8')}`;
  const MAY_SAVE = `key = $1 AND state = 'in_flight' AND token = $2`;
  const IS_SETTLED = `${IS_LIVE} AND (t.state = 'completed' OR ${LAPSED})`;

  /**
   * Gives a row if it saved. Its own receipt is no success: a retry loop that got here again after
   * a commit has made the business writes a second time.
   * @param {string} isInTransaction
   * @param {string} [more]
   */
  const saveInTransaction = (isInTransaction, more = '', state = ANSWERED) => `WITH saved AS (
      UPDATE ${table} SET token = $1::text, value = to_jsonb($2::text),
        expires_at = ${later('$3::text::float8')}, ${state}
      WHERE key = (
        SELECT key FROM ${table} WHERE key = $4::text AND state = 'in_flight' AND token = $5::text
          AND (${isInTransaction}) ${SKIP_LOCKED})
      RETURNING token
    )
    SELECT set_config('oncekey.saved', concat(${SAVED}, ' ', token), true) AS saved${more} FROM saved`;
  // A transaction has an id once it has written. A lone statement on a pool has none yet.
  const IS_JOINED = `txid_current_if_assigned() IS NOT NULL OR ${IS_MARKED}`;

  const INSERT = `INSERT INTO ${table} (key, state, token, value, metadata, expires_at)`;
  // An insert skips existing keys, so as not to wait for their locks. That leaves a row that another
  // transaction has inserted and not committed, which only a time limit can skip.
  const LIMIT_LOCK_WAIT = isOwn ? `AND set_config('lock_timeout', '250ms', true) IS NOT NULL` : '';
  const OWNERS = `SELECT key, state, token${XID} FROM ${table} WHERE key = ANY ($1::text[])`;
  const STORED_BYTES = 'coalesce(pg_column_size(t.value), 0)';

  return {
    insert: `${INSERT}
      SELECT key, 'in_flight', token, to_jsonb(record), jsonb_build_object('retainMs', retain),
        ${later('lease + retain')}
      FROM unnest($1::text[], $2::text[], $3::text[], $4::float8[], $5::float8[])
        AS c (key, token, record, lease, retain)
      WHERE key NOT IN (SELECT key FROM ${table} WHERE key = ANY ($1)) ${LIMIT_LOCK_WAIT}
      ORDER BY key COLLATE "C" ON CONFLICT (key) DO NOTHING RETURNING key${XID}`,

    insertOne: `${INSERT} SELECT $1, 'in_flight', $2, $3, $4, ${later('$5::float8')}
      WHERE NOT EXISTS (SELECT FROM ${table} WHERE key = $1) ${LIMIT_LOCK_WAIT}
      ON CONFLICT (key) DO NOTHING ${RETURNING_XID}`,

    // Expired rows come without value. A value's stored size is that of its compressed form.
    read: `SELECT ${ROW}, ${STORED_BYTES}::text AS bytes${XID},
        CASE WHEN ${STORED_BYTES} <= $2 AND ${IS_LIVE} THEN left(t.value::text, $3) END AS value
      FROM ${table} t WHERE key = ANY ($1::text[])`,

    takeOver: `WITH ${matched(
      ', $3::text[], $4::float8[], $5::float8[], $6::text[]',
      ', record, lease, retain, replacing',
      `NOT ${IS_LIVE} OR t.state = 'in_flight' AND t.token = c.replacing AND ${LAPSED}`,
    )}
      UPDATE ${table} t SET state = 'in_flight', token = matched.token,
        value = to_jsonb(matched.record), expires_at = ${later('matched.lease + matched.retain')},
        metadata = jsonb_strip_nulls(jsonb_build_object('retainMs', matched.retain,
          'recovered', nullif(${IS_LIVE}, false))),
        created_at = CASE WHEN ${IS_LIVE} THEN t.created_at ELSE ${NOW} END
      FROM matched WHERE ${IS_MATCHED}
      RETURNING matched.at::text${XID}, t.metadata ->> 'recovered' AS recovered`,

    complete: `WITH ${matched(
      ', $3::text[], $4::text[], $5::float8[]',
      ', receipt, record, ttl',
      IS_OWNED,
    )}
      UPDATE ${table} t SET state = 'completed', token = matched.receipt,
        value = to_jsonb(matched.record), metadata = NULL, expires_at = ${later('matched.ttl')}
      FROM matched WHERE ${IS_MATCHED} RETURNING matched.at::text${XID}`,

    completeOne: `${SAVE} WHERE key = (SELECT key FROM ${table} WHERE ${MAY_SAVE} ${SKIP_LOCKED})
      ${RETURNING_XID}`,

    saveSteps: `WITH ${matched(
      ', $3::text[], $4::text[], $5::float8[], $6::float8[], $7::bool[]',
      ', next, record, lease, retain, if_abandoned',
      `${IS_OWNED} AND (c.if_abandoned IS NOT TRUE OR ${IS_LIVE} AND ${LAPSED})`,
    )}
      UPDATE ${table} t SET token = matched.next, value = to_jsonb(matched.record),
        ${recovered('matched.retain')}, expires_at = ${later('matched.lease + matched.retain')}
      FROM matched WHERE ${IS_MATCHED} RETURNING matched.at::text${XID}`,
    saveStepsOne: `UPDATE ${table} SET token = $3, value = to_jsonb($4::text),
        ${recovered('$6::float8')}, expires_at = ${later('$5::float8 + $6::float8')}
      WHERE key = (SELECT key FROM ${table} WHERE ${MAY_SAVE} ${SKIP_LOCKED}) ${RETURNING_XID}`,

    renew: `WITH ${matched(', $3::float8[]', ', lease', IS_OWNED)}
      UPDATE ${table} t SET expires_at = ${later(`matched.lease + ${RETAIN_MS}`)}
      FROM matched WHERE ${IS_MATCHED} RETURNING matched.at::text${XID}`,

    release: `WITH ${matched(', $3::text[]', ', restoring', IS_OWNED)}, freed AS (
        DELETE FROM ${table} t USING matched WHERE ${IS_MATCHED} AND matched.recovered IS NULL
        RETURNING matched.at::text${XID}
      ), abandoned AS (
        UPDATE ${table} t SET token = coalesce(matched.restoring, '~' || t.token),
          expires_at = ${later(RETAIN_MS)}
        FROM matched WHERE ${IS_MATCHED} AND matched.recovered IS NOT NULL
        RETURNING matched.at::text${XID}
      )
      SELECT * FROM freed UNION ALL SELECT * FROM abandoned`,

    // Expired or not, since a late owner may still save.
    owners: OWNERS,

    unlockedOwners: `${OWNERS} FOR SHARE SKIP LOCKED`,

    forget: `WITH ${matched('', '', `${IS_SETTLED} AND (t.token IS NULL OR t.token = c.token)`)}
      DELETE FROM ${table} t USING matched WHERE ${IS_MATCHED} RETURNING matched.at::text${XID}`,

    forgetOne: unlessLocked(
      `DELETE FROM ${table}`,
      `${IS_SETTLED} AND (token IS NULL OR token = $2)`,
    ),

    resolve: unlessLocked(SAVE, `${IS_SETTLED} AND ${RECORD} = $2`),

    replace: unlessLocked(
      `UPDATE ${table} SET value = to_jsonb($3::text), token = coalesce(token, 'resealed'),
        metadata = CASE WHEN state = 'in_flight' THEN metadata END`,
      `${RECORD} = $2`,
    ),

    // Up to $1 rows, and no more once they pass $2 bytes.
    sweep: `WITH expired AS (
        SELECT key, ${STORED_BYTES} AS bytes FROM ${table} t
        WHERE expires_at <= ${NOW} ORDER BY expires_at LIMIT $1 ${SKIP_LOCKED}
      ), swept AS (
        DELETE FROM ${table} WHERE key = ANY (ARRAY(
          SELECT key FROM (
            SELECT key, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS before FROM expired
          ) sized WHERE before < $2))
        RETURNING 1
      )
      SELECT count(*)::text AS removed, (SELECT count(*)::text FROM expired) AS found FROM swept`,

    scan: `SELECT key FROM ${table} t WHERE key > $1 AND ${IS_LIVE} ORDER BY key LIMIT $2`,

    scanReservations: `WITH bound AS (
        SELECT max(key) AS last FROM (SELECT key FROM ${table} WHERE key > $1 ORDER BY key LIMIT $3) keys
      )
      (SELECT key FROM ${table} WHERE key > $1 AND key < (SELECT last FROM bound) AND state = 'in_flight'
        ORDER BY key LIMIT $2)
      UNION ALL SELECT last FROM bound WHERE last IS NOT NULL ORDER BY key LIMIT $2`,

    saveInJoined: saveInTransaction(IS_JOINED),
    saveStepsInJoined: saveInTransaction(
      IS_JOINED,
      '',
      `metadata = metadata || jsonb_build_object('recovered', true)`,
    ),

    // The timeout frees the row if this process stalls before its COMMIT.
    saveInOwn: saveInTransaction(
      IS_MARKED,
      `, set_config('idle_in_transaction_session_timeout', $6::text, true) AS idle`,
    ),

    // Above READ COMMITTED it is a serialisation failure, if a step has written since the snapshot.
    // Two steps that shared this lock could neither of them write.
    meetChange: `SELECT key AS key FROM ${table} WHERE key = $1::text ${SKIP_LOCKED}`,
    explainSave: `${READ_MARK}, ${SAVED} AS saved,
      (SELECT token FROM ${table} WHERE key = $1::text) AS token`,
  };
}

/** @typedef {ReturnType<typeof statements>} Statements */

const BEGIN = `BEGIN; SET LOCAL oncekey.open = 'yes'`;

/**
 * Replaces a transaction with one that has failed. A failed statement alone would not do, since
 * rolling back to a savepoint undoes that.
 * @param {string[]} savepoints To make anew, in a transaction that can then write nothing.
 */
const doomStatements = (savepoints) => [
  'ROLLBACK AND CHAIN',
  ...(savepoints.length > 0 ? ['SET TRANSACTION READ ONLY'] : []),
  ...savepoints.map((name) => `SAVEPOINT ${name}`),
  `SELECT 'oncekey has rolled this transaction back'::text::integer`,
];

const SURVEY = `SELECT current_setting('default_transaction_isolation') AS level,
  (SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = to_regclass($1)) AS schema`;

/** Gives a row unless it is the first statement of its transaction. Send it with no parameters. */
const IF_IN_TRANSACTION = 'SELECT WHERE now() <> statement_timestamp()';

const IF_BACKEND_IS = 'SELECT WHERE pg_backend_pid() = $1::bigint';

const STATUS_OF_TRANSACTION = 'SELECT txid_status($1::text::bigint) AS status';

/**
 * The server's limit is the shorter, so that it answers before the client gives up.
 * @param {number} limitMs A whole number.
 */
const beginGuarded = (limitMs) => `BEGIN ISOLATION LEVEL READ COMMITTED;
  SET LOCAL statement_timeout = ${Math.ceil(limitMs * 0.9)};
  SET LOCAL idle_in_transaction_session_timeout = ${limitMs}`;

module.exports = {
  IF_BACKEND_IS,
  IF_IN_TRANSACTION,
  BEGIN,
  MARK,
  READ_MARK,
  STATUS_OF_TRANSACTION,
  SURVEY,
  beginGuarded,
  doomStatements,
  isAmong,
  schemaSql,
  statements,
};
