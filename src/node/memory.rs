//! The memory store. Calls name a store by number, which is cheaper to pass than a handle.

#![expect(clippy::too_many_arguments, reason = "an object costs more to pass than its members")]

use std::cell::RefCell;
use std::sync::Arc;

use napi::Env;
use napi::bindgen_prelude::{Either, Either3, External, PromiseRaw, Unknown, spawn};
use napi_derive::napi;

use super::arguments::{self, Body, whole};
use super::{Finding, Result, finding};
use crate::error::Error;
use crate::store::memory::{Acquired, Memory};
use crate::store::{self, Lease, Reply};

thread_local! {
    static STORES: RefCell<Vec<Option<Arc<Memory>>>> = const { RefCell::new(Vec::new()) };
}

fn with_store<T>(id: u32, call: impl FnOnce(&Arc<Memory>) -> crate::error::Result<T>) -> Result<T> {
    STORES.with_borrow(|stores| {
        let store = stores.get(id as usize).and_then(Option::as_ref);
        Ok(call(store.ok_or(Error::option("There is no such memory store"))?)?)
    })
}

/// Frees its store when JavaScript collects it.
pub struct Keeper(usize);

impl Drop for Keeper {
    fn drop(&mut self) {
        // At exit the list may be gone already, and the store with it.
        let _ = STORES.try_with(|stores| stores.borrow_mut()[self.0] = None);
    }
}

#[napi(catch_unwind)]
pub fn open_memory(max_bytes: f64, max_entries: Option<f64>) -> (u32, External<Keeper>) {
    let size = |number| usize::try_from(whole(number)).unwrap_or(usize::MAX);
    let memory = Arc::new(Memory::new(size(max_bytes), max_entries.map(size)));
    spawn(memory.sweeper());
    let id = STORES.with_borrow_mut(|stores| {
        let free = stores.iter().position(Option::is_none).unwrap_or(stores.len());
        stores.resize(stores.len().max(free + 1), None);
        stores[free] = Some(memory);
        free
    });
    (id.try_into().expect("so many stores do not fit in memory"), External::new(Keeper(id)))
}

/// Gives what it found or, if the key is now reserved, whether it was recovered.
#[napi(catch_unwind)]
pub fn memory_acquire(
    id: u32,
    scope: Unknown,
    key: Unknown,
    token: i64,
    lease_ms: f64,
    retain_ms: f64,
    mode: u32,
    fingerprint: Option<String>,
) -> Result<Either3<bool, String, Finding>> {
    let key = arguments::storage_key(scope, key)?;
    let mut digits = itoa::Buffer::new();
    let lease =
        Lease { token: digits.format(token), retain_ms: whole(retain_ms), recovered: false };
    let request = arguments::request(fingerprint.as_deref(), mode);
    Ok(match with_store(id, |store| store.acquire(&key, lease, whole(lease_ms), request))? {
        Acquired::Reserved { recovered } => Either3::A(recovered),
        Acquired::Found(verdict) => match finding(verdict) {
            Either::A(json) => Either3::B(json),
            Either::B(finding) => Either3::C(finding),
        },
    })
}

/// Gives 0 if fenced, 1 if stored, and 2 if that evicted a live record.
#[napi(catch_unwind)]
pub fn memory_complete(
    id: u32,
    scope: Unknown,
    key: Unknown,
    token: i64,
    ttl_ms: f64,
    fingerprint: Option<String>,
    #[napi(ts_arg_type = "string | Uint8Array | undefined")] body: Body,
    head: Option<String>,
    status: u16,
) -> Result<u32> {
    let key = arguments::storage_key(scope, key)?;
    let record = body.record(fingerprint.as_deref(), head.as_deref(), status);
    with_store(id, |store| {
        Ok(store.complete(&key, itoa::Buffer::new().format(token), record, whole(ttl_ms)) as u32)
    })
}

#[napi(catch_unwind)]
pub fn memory_apply(id: u32, op: String) -> Result<String> {
    let op = store::parse(&op)?;
    with_store(id, |memory| Ok(store::to_json(&memory.apply(&op).unwrap_or_else(Reply::from))))
}

#[napi(catch_unwind)]
pub fn memory_size(id: u32) -> Result<u32> {
    with_store(id, |store| Ok(store.size().try_into().unwrap_or(u32::MAX)))
}

#[napi(catch_unwind)]
pub fn memory_clear(id: u32) -> Result<()> {
    with_store(id, |store| {
        store.clear();
        Ok(())
    })
}

#[napi(catch_unwind)]
pub fn memory_sweep(env: &Env, id: u32) -> napi::Result<PromiseRaw<'_, u32>> {
    let store = with_store(id, |store| Ok(Arc::clone(store)));
    let store = store.map_err(|error| napi::Error::from_reason(error.reason.clone()))?;
    env.spawn_future(async {
        let removed = tokio::task::spawn_blocking(move || store.sweep()).await;
        let removed = removed.map_err(|panic| napi::Error::from_reason(panic.to_string()))?;
        Ok(removed.try_into().unwrap_or(u32::MAX))
    })
}
