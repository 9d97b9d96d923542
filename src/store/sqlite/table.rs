//! The driver calls, as SQL. Every write names the row it expects, so other processes may cut in.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use super::Param::{Integer, Text};
use super::row::{self, COLUMNS, Row};
use super::{Cell, Database, Param, schema};
use crate::error::{Error, Result};
use crate::record::Cells;
use crate::store::{Held, Lease, Op, Reply, Reserve, SaveSteps};

/// How often a call starts over when another process changes its row between two statements.
const ATTEMPTS: usize = 16;
/// Deleting a row writes as much as the row holds, so one step of a sweep stops at this many bytes.
const SWEEP_BYTES: u64 = 4 << 20;
/// How many expired rows are measured at once. Measuring one reads all of it.
const SWEEP_LOOKAHEAD: u64 = 16;

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TableOptions {
    pub name: String,
    pub init: bool,
    pub hash_keys: bool,
}

pub struct Table {
    options: TableOptions,
    checked: AtomicBool,
    select: String,
    put: String,
    insert: String,
    complete: String,
    update: String,
    delete: String,
    forget: String,
    sweep: String,
    expired_sizes: String,
    size: String,
    scan: String,
    scan_reservations: String,
}

impl Table {
    pub fn new(options: TableOptions) -> Result<Self> {
        let name = &options.name;
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || !name.starts_with(|first: char| !first.is_ascii_digit()) {
            return Err(Error::option("Option \"tableName\" must be an SQL identifier"));
        }
        let table = format!("\"{name}\"");
        let set = format!(
            "UPDATE {table} SET fingerprint = ?, status_code = ?, headers = ?, body = ?, expires_at = ?"
        );
        let put = format!(
            "INSERT INTO {table} (fingerprint, status_code, headers, body, expires_at, k) \
             VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (k) DO UPDATE SET \
             fingerprint = excluded.fingerprint, status_code = excluded.status_code, \
             headers = excluded.headers, body = excluded.body, expires_at = excluded.expires_at"
        );
        let unchanged = "k = ? AND headers = ? AND body = ? AND expires_at = ?";
        Ok(Self {
            select: format!("SELECT {COLUMNS} FROM {table} WHERE k = ?"),
            insert: format!("{put} WHERE expires_at <= ?"),
            put,
            complete: format!("{set} WHERE k = ? AND status_code = 0 AND instr(body, ?) = 1"),
            update: format!("{set} WHERE {unchanged}"),
            delete: format!("DELETE FROM {table} WHERE {unchanged}"),
            forget: format!(
                "DELETE FROM {table} WHERE k = ? AND expires_at > ? AND NOT (status_code IS 0 \
                 AND body GLOB 'lease1 *' AND typeof(headers) = 'text' AND typeof(expires_at) = 'integer')"
            ),
            sweep: format!(
                "DELETE FROM {table} WHERE k IN (SELECT k FROM {table} WHERE expires_at <= ? LIMIT ?)"
            ),
            expired_sizes: format!(
                "SELECT length(body) FROM {table} WHERE expires_at <= ? LIMIT ?"
            ),
            size: format!("SELECT octet_length(body) FROM {table} WHERE k = ?"),
            scan: format!(
                "SELECT k FROM {table} WHERE k > ? AND expires_at > ? ORDER BY k LIMIT ?"
            ),
            scan_reservations: format!(
                "SELECT k FROM (SELECT max(k) AS last FROM (SELECT k FROM {table} WHERE k > ? \
                 ORDER BY k LIMIT ?)) CROSS JOIN {table} WHERE k > ? AND k <= last \
                 AND (status_code = 0 OR k = last) ORDER BY k LIMIT ?"
            ),
            checked: AtomicBool::new(false),
            options,
        })
    }

    /// With `init: false` the table may appear later, and is checked at its first use.
    pub fn prepare(&self, database: &mut impl Database) -> Result<()> {
        if !self.checked.load(Relaxed) {
            self.checked.store(schema::prepare(database, &self.options)?, Relaxed);
        }
        Ok(())
    }

    pub fn apply(&self, database: &mut impl Database, op: &Op) -> Result<Reply> {
        self.prepare(database)?;
        for _ in 0..ATTEMPTS {
            if let Some(reply) = (Call { table: self, database, now: now() }).attempt(op)? {
                return Ok(reply);
            }
        }
        Err(Error::store("SQLITE_BUSY", "a row kept changing under this call"))
    }

    /// The size of a key's answer, without reading it. It needs SQLite 3.43, as the bundled one is.
    pub fn answer_bytes(&self, database: &mut impl Database, key: &str) -> Result<usize> {
        let bytes = database.all(&self.size, &[Text(key)])?.pop().map_or(0, |it| size_in(&it));
        Ok(bytes.try_into().unwrap_or(usize::MAX))
    }
}

/// Every process on a SQLite file shares one machine, and so one clock.
fn now() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_secs() * 1000 + u64::from(since_epoch.subsec_millis())
}

struct Call<'a, D> {
    table: &'a Table,
    database: &'a mut D,
    now: u64,
}

impl<D: Database> Call<'_, D> {
    /// Gives `None` if the row changed meanwhile.
    fn attempt(&mut self, op: &Op) -> Result<Option<Reply>> {
        let (table, now) = (self.table, self.now);
        Ok(match op {
            Op::Reserve(reserve) => self.reserve(reserve)?.map(Reply::from),
            Op::SaveSteps(save) => self.save_steps(save)?.map(Reply::Done),
            Op::Complete { key, token, record, ttl_ms } => {
                let owner = [Text(key), Text(&row::lease_prefix(token))];
                let done =
                    self.write(&table.complete, Cells::unpack(record)?, now + ttl_ms, &owner)?;
                Some(Reply::Done(done))
            }
            Op::Put { key, record, ttl_ms } => {
                let done =
                    self.write(&table.put, Cells::unpack(record)?, now + ttl_ms, &[Text(key)])?;
                Some(Reply::Done(done))
            }
            Op::Release { key, token, restoring } => {
                self.if_owned(key, token, |call, row, lease| {
                    match &lease.token_after_release(restoring.as_deref()) {
                        Some(token) => {
                            call.set_lease(row, &row.packed(), Lease { token, ..lease }, 0)
                        }
                        None => call.delete(row),
                    }
                })?
            }
            Op::Renew { key, token, lease_ms } => {
                self.if_owned(key, token, |call, row, lease| {
                    call.set_lease(row, &row.packed(), lease, *lease_ms)
                })?
            }
            Op::Read { key } => Some(Reply::Held(self.read(key)?)),
            Op::Forget { key } => self.forget(key)?.map(Reply::Done),
            Op::Resolve { key, from, record, ttl_ms } => match self.select(key)? {
                Some(row) if row.expires_at > now && row.held(now)?.is_settled_as(from) => {
                    let done = self.update(&row, Cells::unpack(record)?, now + ttl_ms)?;
                    done.then_some(Reply::Done(true))
                }
                _ => Some(Reply::Done(false)),
            },
            Op::Sweep { limit } => Some(self.sweep(*limit)?),
            Op::Scan { after, limit, window } => {
                let (after, limit) = (Text(after), Integer(*limit));
                let rows = match *window {
                    Some(rows) => self
                        .database
                        .all(&table.scan_reservations, &[after, Integer(rows), after, limit]),
                    None => self.database.all(&table.scan, &[after, Integer(now), limit]),
                }?;
                Some(Reply::Keys(rows.into_iter().flatten().filter_map(key_in).collect()))
            }
            Op::Replace { key, from, to } => match self.select(key)? {
                Some(row) if row.packed() == *from => {
                    let to = Cells::unpack(to)?;
                    let body = if row.status == 0 { &row.body } else { to.body };
                    let done = self.update(&row, Cells { body, ..to }, row.expires_at)?;
                    done.then_some(Reply::Done(true))
                }
                _ => Some(Reply::Done(false)),
            },
        })
    }

    /// Reads first, so that a replay takes no write lock.
    fn reserve(&mut self, reserve: &Reserve) -> Result<Option<Held>> {
        let Reserve { key, token, record, lease_ms, retain_ms, .. } = reserve;
        let now = self.now;
        let lease = |recovered| Lease { token, retain_ms: *retain_ms, recovered };
        let Some(row) = self.select(key)?.filter(|row| row.expires_at > now) else {
            let cells =
                Cells { status: 0, body: &row::lease_cell(lease(false)), ..Cells::unpack(record)? };
            let expires_at = now + lease_ms + retain_ms;
            let done =
                self.write(&self.table.insert, cells, expires_at, &[Text(key), Integer(now)])?;
            return Ok(done.then_some(Held::Reserved { recovered: false }));
        };
        if !row.lease()?.is_some_and(|held| held.yields_to(reserve, row.remaining_ms(now))) {
            return row.held(now).map(Some);
        }
        let done = self.set_lease(&row, record, lease(true), *lease_ms)?;
        Ok(done.then_some(Held::Reserved { recovered: true }))
    }

    fn save_steps(&mut self, save: &SaveSteps) -> Result<Option<bool>> {
        if let Some(row) = self.select(&save.key)?
            && row.lease()?.is_some_and(|held| save.may_replace(held, row.remaining_ms(self.now)))
        {
            return Ok(self
                .set_lease(&row, &save.record, save.lease(), save.lease_ms)?
                .then_some(true));
        }
        Ok(Some(false))
    }

    fn read(&mut self, key: &str) -> Result<Option<Held>> {
        let Some(row) = self.select(key)? else { return Ok(None) };
        if row.expires_at > self.now {
            return row.held(self.now).map(Some);
        }
        if row.status != 0 {
            self.delete(&row)?;
        }
        Ok(None)
    }

    fn forget(&mut self, key: &str) -> Result<Option<bool>> {
        // This takes an answer or a damaged row. What it leaves is a reservation.
        if self.database.run(&self.table.forget, &[Text(key), Integer(self.now)])? > 0 {
            return Ok(Some(true));
        }
        let Some(row) = self.select(key)? else { return Ok(Some(false)) };
        let remaining_ms = row.remaining_ms(self.now);
        let is_leased =
            row.lease().is_ok_and(|it| it.is_some_and(|it| !it.has_lapsed(remaining_ms)));
        if remaining_ms == 0 || is_leased {
            return Ok(Some(false));
        }
        Ok(self.delete(&row)?.then_some(true))
    }

    fn sweep(&mut self, limit: u64) -> Result<Reply> {
        let (table, now) = (self.table, Integer(self.now));
        let (mut rows, mut bytes, mut removed) = (0, 0, 0);
        while rows < limit && bytes < SWEEP_BYTES {
            let lookahead = Integer(SWEEP_LOOKAHEAD.min(limit - rows));
            let mut count = 0;
            for cells in self.database.all(&table.expired_sizes, &[now, lookahead])? {
                if bytes < SWEEP_BYTES {
                    bytes += size_in(&cells);
                    count += 1;
                }
            }
            if count == 0 {
                return Ok(Reply::Swept { removed, has_more: false });
            }
            removed += self.database.run(&table.sweep, &[now, Integer(count)])?;
            rows += count;
        }
        Ok(Reply::Swept { removed, has_more: removed > 0 })
    }

    fn if_owned(
        &mut self,
        key: &str,
        token: &str,
        change: impl FnOnce(&mut Self, &Row, Lease) -> Result<bool>,
    ) -> Result<Option<Reply>> {
        if let Some(row) = self.select(key)?
            && let Some(lease) = row.lease()?.filter(|lease| lease.token == token)
        {
            return Ok(change(self, &row, lease)?.then_some(Reply::Done(true)));
        }
        Ok(Some(Reply::Done(false)))
    }

    fn select(&mut self, key: &str) -> Result<Option<Row>> {
        self.database.all(&self.table.select, &[Text(key)])?.pop().map(Row::read).transpose()
    }

    fn set_lease(&mut self, row: &Row, record: &str, lease: Lease, lease_ms: u64) -> Result<bool> {
        let cells = Cells { status: 0, body: &row::lease_cell(lease), ..Cells::unpack(record)? };
        self.update(row, cells, self.now + lease_ms + lease.retain_ms)
    }

    fn update(&mut self, row: &Row, cells: Cells, expires_at: u64) -> Result<bool> {
        self.write(&self.table.update, cells, expires_at, &unchanged(row))
    }

    fn delete(&mut self, row: &Row) -> Result<bool> {
        Ok(self.database.run(&self.table.delete, &unchanged(row))? > 0)
    }

    fn write(&mut self, sql: &str, cells: Cells, expires_at: u64, rest: &[Param]) -> Result<bool> {
        let Cells { status, fingerprint, headers, body } = cells;
        let values = [
            Text(fingerprint),
            Integer(status.into()),
            Text(headers),
            Text(body),
            Integer(expires_at),
        ];
        Ok(self.database.run(sql, &[&values, rest].concat())? > 0)
    }
}

fn size_in(cells: &[Cell]) -> u64 {
    match cells.first() {
        Some(Cell::Integer(size)) => size.unsigned_abs(),
        _ => 0,
    }
}

fn unchanged(row: &Row) -> [Param<'_>; 4] {
    [Text(&row.key), Text(&row.headers), Text(&row.body), Integer(row.expires_at)]
}

fn key_in(cell: Cell) -> Option<String> {
    if let Cell::Text(key) = cell { Some(key) } else { None }
}
