//! The memory store. Calls name a store by number, which is cheaper to pass than a handle.

#![expect(clippy::too_many_arguments, reason = "an object costs more to pass than its members")]

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use napi::Env;
use napi::bindgen_prelude::{Either, External, PromiseRaw, Unknown, spawn};
use napi_derive::napi;

use super::arguments::{self, Body, whole};
use super::{Finding, Result, Text, finding};
use crate::error::Error;
use crate::record::Note;
use crate::store::memory::{Found, Memory, sweep_in_background};
use crate::store::{self, Lease, Reply};

const EMPTY_STORE_BYTES: usize = 32 << 10;

/// A store takes memory only from its first call until it is freed.
struct Slot {
    max_bytes: usize,
    max_entries: Option<usize>,
    store: OnceCell<Arc<Memory>>,
}

impl Slot {
    fn store(&self, now: u64) -> &Arc<Memory> {
        self.store.get_or_init(|| {
            let store = Arc::new(Memory::new(self.max_bytes, self.max_entries, now));
            if let Some(task) = sweep_in_background(&store) {
                spawn(task);
            }
            store
        })
    }
}

thread_local! {
    static SLOTS: RefCell<Vec<Slot>> = const { RefCell::new(Vec::new()) };
    static VACANT: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

fn with_store<T>(
    id: u32,
    now: f64,
    call: impl FnOnce(&Arc<Memory>, u64) -> crate::error::Result<T>,
) -> Result<T> {
    SLOTS.with_borrow(|slots| {
        let slot = slots.get(id as usize).ok_or(Error::option("There is no such memory store"))?;
        let now = whole(now);
        Ok(call(slot.store(now), now)?)
    })
}

fn free(id: usize) {
    // At exit the list may be gone already, and the store with it.
    let _ = SLOTS.try_with(|slots| slots.borrow_mut().get_mut(id).map(|slot| slot.store.take()));
}

/// Frees its store, and its number, when JavaScript collects it.
pub struct Keeper(usize);

impl Drop for Keeper {
    fn drop(&mut self) {
        free(self.0);
        let _ = VACANT.try_with(|vacant| vacant.borrow_mut().push(self.0));
    }
}

#[napi(catch_unwind)]
pub fn open_memory(max_bytes: f64, max_entries: Option<f64>) -> (u32, External<Keeper>) {
    let size = |number| usize::try_from(whole(number)).unwrap_or(usize::MAX);
    let (max_bytes, max_entries) = (size(max_bytes), max_entries.map(size));
    let slot = Slot { max_bytes, max_entries, store: OnceCell::new() };
    let id = SLOTS.with_borrow_mut(|slots| {
        if let Some(id) = VACANT.with_borrow_mut(Vec::pop) {
            slots[id] = slot;
            return id;
        }
        slots.push(slot);
        slots.len() - 1
    });
    // The hint makes V8 collect dropped stores, whose own objects are small.
    let keeper = External::new_with_size_hint(Keeper(id), EMPTY_STORE_BYTES);
    (id.try_into().expect("so many stores do not fit in memory"), keeper)
}

/// Gives what it found, or nothing if the key is now reserved.
#[napi(catch_unwind)]
pub fn memory_acquire(
    id: u32,
    now: f64,
    scope: Unknown,
    key: Unknown,
    token: i64,
    lease_ms: f64,
    retain_ms: f64,
    mode: u32,
    fingerprint: Option<Text>,
    started_at: f64,
    route: Option<Text>,
    metadata: Option<Text>,
    name: Option<String>,
) -> Result<Option<Either<Text, Finding>>> {
    let key = arguments::storage_key(scope, key, name.as_deref())?;
    let mut digits = itoa::Buffer::new();
    let lease =
        Lease { token: digits.format(token), retain_ms: whole(retain_ms), recovered: false };
    let request = arguments::request(fingerprint.as_deref(), mode, started_at);
    let note = Note::new(route.as_deref(), metadata.as_deref());
    let facts = note.facts(whole(started_at));
    let found = with_store(id, now, |store, now| {
        store.acquire(&key, lease, whole(lease_ms), request, facts, now)
    });
    Ok(found?.map(|Found { verdict, lease_left_ms }| finding(verdict, lease_left_ms)))
}

/// Gives 0 if fenced, 1 if stored, and 2 if that evicted a live record.
#[napi(catch_unwind)]
pub fn memory_complete(
    id: u32,
    now: f64,
    scope: Unknown,
    key: Unknown,
    token: i64,
    ttl_ms: f64,
    fingerprint: Option<Text>,
    #[napi(ts_arg_type = "string | Uint8Array | undefined")] body: Body,
    head: Option<Text>,
    status: u16,
    started_at: f64,
    route: Option<Text>,
    metadata: Option<Text>,
    name: Option<String>,
) -> Result<u32> {
    let key = arguments::storage_key(scope, key, name.as_deref())?;
    let record = body.record(fingerprint.as_deref(), head.as_deref(), status);
    let note = Note::new(route.as_deref(), metadata.as_deref());
    let record = record.with_facts(note.facts(whole(started_at)));
    with_store(id, now, |store, now| {
        Ok(store.complete(&key, itoa::Buffer::new().format(token), record, whole(ttl_ms), now)
            as u32)
    })
}

#[napi(catch_unwind)]
pub fn memory_apply(id: u32, now: f64, op: String) -> Result<String> {
    let op = store::parse(&op)?;
    with_store(id, now, |memory, now| {
        Ok(store::to_json(&memory.apply(&op, now).unwrap_or_else(Reply::from)))
    })
}

/// JSON: the keys in one part of the store. Nothing once `part` is past the last.
#[napi(catch_unwind)]
pub fn memory_keys(
    id: u32,
    now: f64,
    part: u32,
    only_reservations: bool,
) -> Result<Option<String>> {
    with_store(id, now, |store, _| {
        Ok(store.keys_in(part as usize, only_reservations).map(|keys| store::to_json(&keys)))
    })
}

#[napi(catch_unwind)]
pub fn memory_size(id: u32, now: f64) -> Result<u32> {
    with_store(id, now, |store, now| Ok(store.size(now).try_into().unwrap_or(u32::MAX)))
}

#[napi(catch_unwind)]
pub fn memory_free(id: u32) {
    free(id as usize);
}

#[napi(catch_unwind)]
pub fn memory_sweep(env: &Env, id: u32, now: f64) -> napi::Result<PromiseRaw<'_, u32>> {
    let store = with_store(id, now, |store, _| Ok(Arc::clone(store)));
    let store = store.map_err(|error| napi::Error::from_reason(error.reason.clone()))?;
    env.spawn_future(async move {
        let removed = tokio::task::spawn_blocking(move || store.sweep(whole(now))).await;
        let removed = removed.map_err(|panic| napi::Error::from_reason(panic.to_string()))?;
        Ok(removed.try_into().unwrap_or(u32::MAX))
    })
}
