//! The thread that owns a connection. Whatever is queued when it wakes shares one commit.

use std::path::Path;
use std::thread;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};
use tokio::sync::{mpsc, oneshot};

use super::file::{OpenFile, Synchronous};
use super::{Cell, Database, Param, Table};
use crate::error::{Error, Result};
use crate::store::{self, Op, Reply};

const QUEUED_BATCHES: usize = 1024;
const BATCHES_PER_COMMIT: usize = 64;

enum Job {
    Batch { ops: String, reply: oneshot::Sender<String> },
    Close(oneshot::Sender<()>),
}

/// Dropping it ends the thread, once the queue is empty.
pub struct Worker(mpsc::Sender<Job>);

impl Worker {
    pub fn open(path: &Path, synchronous: Synchronous, table: Table) -> Result<Self> {
        let file = OpenFile::open(path, synchronous)?;
        let mut setup = Group::new(&file.connection);
        table.prepare(&mut setup)?;
        setup.commit()?;

        let (sender, queue) = mpsc::channel(QUEUED_BATCHES);
        thread::Builder::new()
            .name("oncekey-sqlite".to_owned())
            .spawn(move || serve(file, &table, queue))
            .map_err(|error| Error::store("SQLITE_CANTOPEN", error.to_string()))?;
        Ok(Self(sender))
    }

    /// Queues a JSON list of calls. The list of replies comes after their commit.
    pub fn submit(&self, ops: String) -> Result<oneshot::Receiver<String>> {
        let (reply, replied) = oneshot::channel();
        self.0.try_send(Job::Batch { ops, reply }).map_err(|_| {
            Error::store("SQLITE_QUEUE_FULL", "the database's queue is full or closed")
        })?;
        Ok(replied)
    }

    /// Resolves once what is queued is done and the file is closed.
    pub fn close(&self) -> impl Future<Output = ()> + use<> {
        let sender = self.0.clone();
        async move {
            let (reply, closed) = oneshot::channel();
            if sender.send(Job::Close(reply)).await.is_ok() {
                let _ = closed.await;
            }
        }
    }
}

fn serve(file: OpenFile, table: &Table, mut queue: mpsc::Receiver<Job>) {
    let (mut jobs, mut closers) = (Vec::new(), Vec::new());
    while queue.blocking_recv_many(&mut jobs, BATCHES_PER_COMMIT) > 0 {
        let (mut ops, mut callers) = (Vec::new(), Vec::new());
        for job in jobs.drain(..) {
            match job {
                Job::Batch { ops: json, reply } => {
                    // A malformed batch loses its sender here, which fails its caller.
                    if let Ok(batch) = store::parse::<Vec<Op>>(&json) {
                        callers.push((batch.len(), reply));
                        ops.extend(batch);
                    }
                }
                Job::Close(closer) => {
                    queue.close();
                    closers.push(closer);
                }
            }
        }
        let mut replies = run_group(&file.connection, table, &ops).into_iter();
        for (count, caller) in callers {
            let _ = caller.send(store::to_json(&replies.by_ref().take(count).collect::<Vec<_>>()));
        }
    }
    drop(file);
    drop(closers);
}

fn run_group(connection: &Connection, table: &Table, ops: &[Op]) -> Vec<Reply> {
    let mut group = Group::new(connection);
    let apply = |op| table.apply(&mut group, op).unwrap_or_else(Reply::from);
    let replies = ops.iter().map(apply).collect();
    match group.commit() {
        Ok(()) => replies,
        Err(error) if ops.len() == 1 => vec![error.into()],
        // One call may have sunk the rest, such as a record that no longer fits on the disk.
        Err(_) => ops.chunks(1).flat_map(|op| run_group(connection, table, op)).collect(),
    }
}

/// A transaction that begins at its first write, so that replays wait for no lock.
struct Group<'a> {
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
    fn new(connection: &'a Connection) -> Self {
        Self { connection, state: State::Reading }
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

    fn commit(self) -> Result<()> {
        match &self.state {
            State::Writing => Ok(self.connection.execute_batch("COMMIT")?),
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
