//! The memory store. One JavaScript thread calls it, and one tokio task sweeps all stores.
//!
//! Each call gives it `now`: milliseconds on the caller's monotonic clock.

mod entry;
mod fifo;
mod ops;
mod sweep;

use std::hash::BuildHasherDefault;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use dashmap::{DashMap, Entry as Slot, OccupiedEntry};

use super::Lease;
use crate::error::{Error, Result};
use crate::record::{Codec, Facts, Kind, Record};
use crate::replay::{self, Request, Verdict};
use entry::{Content, Entry, StoredHash};
use fifo::Fifo;
pub use sweep::sweep_in_background;

/// Enough that growing or sweeping one shard of a full store takes a few milliseconds.
const SHARDS: usize = 256;

pub struct Memory {
    entries: DashMap<Entry, (), BuildHasherDefault<StoredHash>>,
    bytes: AtomicUsize,
    max_bytes: usize,
    /// Locked after a shard, never before.
    fifo: Option<Mutex<Fifo>>,
    /// No entry expires before this.
    next_expiry: AtomicU64,
    sweeping: Mutex<()>,
    /// When the background sweep may next visit.
    rests_until: AtomicU64,
    /// One moment on both clocks. The sweep has no caller, so it tells the time from this.
    opened: (Instant, u64),
}

pub struct Found {
    pub verdict: Verdict,
    pub lease_left_ms: Option<u64>,
}

/// What became of a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Fenced,
    Stored,
    /// Stored, at the price of the oldest live record.
    Evicted,
}

impl Memory {
    pub fn new(max_bytes: usize, max_entries: Option<usize>, now: u64) -> Self {
        Self {
            entries: DashMap::with_hasher_and_shard_amount(BuildHasherDefault::new(), SHARDS),
            bytes: AtomicUsize::new(0),
            max_bytes,
            fifo: max_entries.map(|limit| Mutex::new(Fifo::new(limit))),
            next_expiry: AtomicU64::new(u64::MAX),
            sweeping: Mutex::default(),
            rests_until: AtomicU64::new(0),
            opened: (Instant::now(), now),
        }
    }

    /// Reserves `key`, or else judges what it holds, in one step.
    pub fn acquire(
        &self,
        key: &str,
        lease: Lease,
        lease_ms: u64,
        request: Request,
        facts: Facts,
        now: u64,
    ) -> Result<Option<Found>> {
        let pending =
            Content::Record(Record::marker(Kind::Pending, request.fingerprint).with_facts(facts));
        let reservation = Entry::new(key, now + lease_ms + lease.retain_ms, Some(lease), &pending);
        let Some(held) = self.insert_unless_held(reservation, now)? else {
            return Ok(None);
        };
        let found = held.key();
        let lease_left_ms =
            found.lease().map(|lease| found.expires_at().saturating_sub(now + lease.retain_ms));
        let judge = |record: &Record| replay::judge(record, lease_left_ms == Some(0), request);
        let verdict = match found.content() {
            Content::Record(record) => judge(&record)?,
            Content::Packed(packed) => Codec::default().decode(key, packed, judge)?,
        };
        Ok(Some(Found { verdict, lease_left_ms }))
    }

    /// The answer is kept even past `max_bytes`: its work has been done.
    pub fn complete(
        &self,
        key: &str,
        token: &str,
        record: Record,
        ttl_ms: u64,
        now: u64,
    ) -> Written {
        self.complete_with(key, token, &Content::Record(record), ttl_ms, now)
    }

    /// The keys in one shard of the map. A key never moves to another.
    pub fn keys_in(&self, shard: usize, only_reservations: bool) -> Option<Vec<String>> {
        let table = self.entries.shards().get(shard)?.read();
        // SAFETY: the read lock keeps the table, and so each bucket, alive and unchanged.
        let entries = unsafe { table.iter().map(|bucket| &bucket.as_ref().0) };
        let wanted = entries.filter(|entry| !only_reservations || entry.lease().is_some());
        Some(wanted.map(|entry| String::from_utf8_lossy(entry.key()).into_owned()).collect())
    }

    fn complete_with(
        &self,
        key: &str,
        token: &str,
        content: &Content,
        ttl_ms: u64,
        now: u64,
    ) -> Written {
        let finished = Entry::new(key, now + ttl_ms, None, content);
        let (cost, expires_at) = (finished.cost(), finished.expires_at());
        match self.entries.entry(finished) {
            Slot::Occupied(held) if held.key().lease().is_some_and(|it| it.token == token) => {
                let (reservation, ()) = held.replace_entry(());
                self.account(cost, expires_at, Some(&reservation));
                self.enqueue(key, now)
            }
            _ => Written::Fenced,
        }
    }

    /// Inserts `entry`, or else gives the live entry that is in its place.
    fn insert_unless_held(
        &self,
        entry: Entry,
        now: u64,
    ) -> Result<Option<OccupiedEntry<'_, Entry, ()>>> {
        let (cost, expires_at) = (entry.cost(), entry.expires_at());
        let room = self.require_room(cost, now);
        let replaced = match self.entries.entry(entry) {
            Slot::Occupied(held) if held.key().expires_at() > now => return Ok(Some(held)),
            Slot::Occupied(expired) => Some(expired.replace_entry(()).0),
            Slot::Vacant(vacant) => {
                room?;
                vacant.insert(());
                None
            }
        };
        self.account(cost, expires_at, replaced.as_ref());
        Ok(None)
    }

    fn require_room(&self, cost: usize, now: u64) -> Result<()> {
        let fits = || self.bytes.load(Relaxed) + cost <= self.max_bytes;
        if !fits() {
            self.make_room(now);
            if !fits() {
                let message = format!("the memory store is full (maxBytes is {})", self.max_bytes);
                return Err(Error::store("MEMORY_FULL", message));
            }
        }
        Ok(())
    }

    fn insert(&self, entry: Entry) {
        let (cost, expires_at) = (entry.cost(), entry.expires_at());
        let replaced = match self.entries.entry(entry) {
            Slot::Occupied(held) => Some(held.replace_entry(()).0),
            Slot::Vacant(vacant) => {
                vacant.insert(());
                None
            }
        };
        self.account(cost, expires_at, replaced.as_ref());
    }

    fn remove_if(&self, key: &[u8], condition: impl FnOnce(&Entry) -> bool) -> Option<Entry> {
        let (removed, ()) =
            self.entries.remove_if(&Entry::probe(key), |entry, ()| condition(entry))?;
        self.discount(&removed);
        Some(removed)
    }

    fn account(&self, cost: usize, expires_at: u64, replaced: Option<&Entry>) {
        self.bytes.fetch_add(cost, Relaxed);
        if expires_at < self.next_expiry.load(Relaxed) {
            self.next_expiry.fetch_min(expires_at, Relaxed);
        }
        if let Some(replaced) = replaced {
            self.discount(replaced);
        }
    }

    fn discount(&self, removed: &Entry) {
        self.bytes.fetch_sub(removed.cost(), Relaxed);
        if let Some(mut fifo) = self.fifo() {
            fifo.remove(removed.key());
        }
    }

    fn fifo(&self) -> Option<MutexGuard<'_, Fifo>> {
        self.fifo.as_ref().map(|fifo| fifo.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Notes that `key` has finished. A key in flight is not in the queue, so it is never evicted.
    fn enqueue(&self, key: &str, now: u64) -> Written {
        let oldest = self.fifo().and_then(|mut fifo| fifo.push(key.as_bytes()));
        match oldest.and_then(|key| self.remove_if(&key, |entry| entry.lease().is_none())) {
            Some(evicted) if evicted.expires_at() > now => Written::Evicted,
            _ => Written::Stored,
        }
    }

    fn remove_where(&self, mut condition: impl FnMut(&Entry) -> bool) -> usize {
        let mut removed = 0;
        self.entries.retain(|entry, ()| {
            let goes = condition(entry);
            if goes {
                self.discount(entry);
                removed += 1;
            }
            !goes
        });
        removed
    }
}
