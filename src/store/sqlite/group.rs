//! The calls that share one commit on the bundled SQLite.

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};

use super::file::OpenFile;
use super::{Cell, Database, Param};
use crate::error::{Error, Result};

/// A transaction that begins at its first write, so that replays wait for no lock.
pub struct Group<'a> {
    file: &'a OpenFile,
    connection: &'a Connection,
    state: State,
}

enum State {
    Reading,
    Writing,
    /// The write lock was not to be had. Reads stand, and no further write waits for it.
    LockedOut(Error),
    /// SQLite rolled everything back.
    Lost(Error),
}

impl<'a> Group<'a> {
    pub fn new(file: &'a OpenFile) -> Self {
        Self { file, connection: &file.connection, state: State::Reading }
    }

    fn begin(&mut self) -> Result<()> {
        if matches!(self.state, State::Reading) {
            self.state = match self.connection.execute_batch("BEGIN IMMEDIATE") {
                Ok(()) => State::Writing,
                Err(error) => State::LockedOut(error.into()),
            };
        }
        match &self.state {
            State::LockedOut(error) | State::Lost(error) => Err(error.clone()),
            State::Reading | State::Writing => Ok(()),
        }
    }

    fn checked<T>(&mut self, outcome: rusqlite::Result<T>) -> Result<T> {
        let outcome = outcome.map_err(Error::from);
        if let (Err(error), State::Writing) = (&outcome, &self.state)
            && self.connection.is_autocommit()
        {
            self.state = State::Lost(error.clone());
        }
        outcome
    }

    pub fn commit(self) -> Result<()> {
        match &self.state {
            State::Writing => {
                self.file.allocate_for_checkpoint()?;
                Ok(self.connection.execute_batch("COMMIT")?)
            }
            State::Lost(error) => Err(error.clone()),
            State::Reading | State::LockedOut(_) => Ok(()),
        }
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        if !self.connection.is_autocommit() {
            let _ = self.connection.execute_batch("ROLLBACK");
        }
    }
}

impl Database for Group<'_> {
    fn run(&mut self, sql: &str, params: &[Param]) -> Result<usize> {
        self.begin()?;
        let statement = self.connection.prepare_cached(sql);
        self.checked(statement.and_then(|mut it| it.execute(params_from_iter(params))))
    }

    fn all(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Vec<Cell>>> {
        let rows = self.connection.prepare_cached(sql).and_then(|mut statement| {
            let columns = statement.column_count();
            let read =
                |row: &rusqlite::Row| (0..columns).map(|at| row.get_ref(at).map(cell)).collect();
            statement.query_map(params_from_iter(params), read)?.collect()
        });
        self.checked(rows)
    }
}

fn cell(value: ValueRef) -> Cell {
    match value {
        ValueRef::Integer(integer) => Cell::Integer(integer),
        ValueRef::Text(text) => Cell::Text(String::from_utf8_lossy(text).into_owned()),
        _ => Cell::Other(serde::de::IgnoredAny),
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        match *self {
            Param::Integer(integer) => i64::try_from(integer).unwrap_or(i64::MAX).to_sql(target),
            Param::Text(text) => text.to_sql(target),
        }
    }
}
