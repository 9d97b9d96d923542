//! The thread that owns a connection. Whatever is queued when it wakes shares one commit.

use std::path::Path;
use std::{slice, thread};

use tokio::sync::{mpsc, oneshot};

use super::Table;
use super::file::{OpenFile, Synchronous};
use super::group::Group;
use crate::error::{Error, Result};
use crate::store::{self, Op, Reply, Reserve};

const QUEUED_BATCHES: usize = 1024;
const BATCHES_PER_COMMIT: usize = 64;

enum Job {
    Batch { ops: String, reply: oneshot::Sender<String> },
    Close(oneshot::Sender<()>),
}

#[derive(serde::Deserialize)]
struct Batch {
    ops: Vec<Op>,
    /// The size of the largest answer to give.
    largest: Option<usize>,
}

struct Call {
    op: Op,
    largest: usize,
}

/// Dropping it ends the thread, once the queue is empty.
pub struct Worker(mpsc::Sender<Job>);

impl Worker {
    pub fn open(path: &Path, synchronous: Synchronous, table: Table) -> Result<Self> {
        let file = OpenFile::open(path, synchronous)?;
        let mut setup = Group::new(&file);
        table.prepare(&mut setup)?;
        setup.commit()?;

        let (sender, queue) = mpsc::channel(QUEUED_BATCHES);
        thread::Builder::new()
            .name("oncekey-sqlite".to_owned())
            .spawn(move || serve(file, &table, queue))
            .map_err(|error| Error::store("SQLITE_CANTOPEN", error.to_string()))?;
        Ok(Self(sender))
    }

    /// Queues a `Batch`, as JSON. The list of replies comes after their commit.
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
        let (mut calls, mut callers) = (Vec::new(), Vec::new());
        for job in jobs.drain(..) {
            match job {
                Job::Batch { ops: json, reply } => {
                    // A malformed batch loses its sender here, which fails its caller.
                    if let Ok(Batch { ops, largest }) = store::parse(&json) {
                        let largest = largest.unwrap_or(usize::MAX);
                        callers.push((ops.len(), reply));
                        calls.extend(ops.into_iter().map(|op| Call { op, largest }));
                    }
                }
                Job::Close(closer) => {
                    queue.close();
                    closers.push(closer);
                }
            }
        }
        let mut replies = run(&file, table, &calls).into_iter();
        for (count, caller) in callers {
            let _ = caller.send(store::to_json(&replies.by_ref().take(count).collect::<Vec<_>>()));
        }
    }
    drop(file);
    drop(closers);
}

fn run(file: &OpenFile, table: &Table, calls: &[Call]) -> Vec<Reply> {
    match run_together(file, table, calls) {
        Ok(replies) => replies,
        // One call may have sunk the rest, such as a record that no longer fits on the disk.
        Err(_) => calls.iter().map(|call| run_alone(file, table, call)).collect(),
    }
}

fn run_alone(file: &OpenFile, table: &Table, call: &Call) -> Reply {
    let attempt = |call: &Call| Ok(run_together(file, table, slice::from_ref(call))?.remove(0));
    let mut outcome: Result<Reply> = attempt(call);
    if outcome.as_ref().is_err_and(is_out_of_space) {
        file.reuse_wal();
        outcome = attempt(call);
    }
    if outcome.as_ref().is_err_and(is_out_of_space) && matches!(call.op, Op::Sweep { .. }) {
        // Only a sweep can make room, so it goes on by the step that needs the least.
        let least = Call { op: Op::Sweep { limit: 1 }, largest: call.largest };
        outcome = attempt(&least).or_else(|_| file.without_overwriting(|| attempt(&least)));
    }
    outcome.unwrap_or_else(Reply::from)
}

fn is_out_of_space(error: &Error) -> bool {
    matches!(error.code(), "SQLITE_FULL" | "SQLITE_IOERR")
}

fn run_together(file: &OpenFile, table: &Table, calls: &[Call]) -> Result<Vec<Reply>> {
    let mut group = Group::new(file);
    let mut replies = Vec::with_capacity(calls.len());
    let mut has_met_large = false;
    for call in calls {
        let reply = match apply(&mut group, table, call, has_met_large) {
            Err(error) if is_out_of_space(&error) => return Err(error),
            outcome => outcome.unwrap_or_else(Reply::from),
        };
        has_met_large |= matches!(reply, Reply::Large { .. });
        replies.push(reply);
    }
    group.commit()?;
    Ok(replies)
}

/// Measuring costs a statement, so it is done only in a group that has met a large answer.
fn apply(group: &mut Group, table: &Table, call: &Call, measures_first: bool) -> Result<Reply> {
    if measures_first && let Op::Reserve(Reserve { key, .. }) | Op::Read { key } = &call.op {
        let bytes = table.answer_bytes(group, key)?;
        if bytes > call.largest {
            return Ok(Reply::Large { too_large: bytes });
        }
    }
    let reply = table.apply(group, &call.op)?;
    let bytes = reply.answer_bytes();
    Ok(if bytes > call.largest { Reply::Large { too_large: bytes } } else { reply })
}
