//! Removing expired entries without holding up the JavaScript thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Memory;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A sweep visits every entry, so it rests this many times as long as the live ones took.
const REST_FACTOR: u32 = 20;
/// Up to this size a store has few enough entries to sweep in about a millisecond.
const SMALL_STORE_BYTES: usize = 4 << 20;

/// The stores of every thread. `None` while no task sweeps them.
static STORES: Mutex<Option<Vec<Weak<Memory>>>> = Mutex::new(None);
static SWEEP_WANTED: Notify = Notify::const_new();

fn stores() -> MutexGuard<'static, Option<Vec<Weak<Memory>>>> {
    STORES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has `store` swept until it is dropped. Gives the task that does so, unless it is running.
pub fn sweep_in_background(store: &Arc<Memory>) -> Option<impl Future<Output = ()> + use<>> {
    let mut stores = stores();
    let task = stores.is_none().then(|| sweep_all(Running));
    stores.get_or_insert_default().push(Arc::downgrade(store));
    task
}

/// The runtime drops its tasks when the last thread that loaded the addon ends. Another may follow.
struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        *stores() = None;
    }
}

async fn sweep_all(_running: Running) {
    loop {
        // Either the pause ends or a full store cuts it short.
        let _ = timeout(SHORTEST_PAUSE, SWEEP_WANTED.notified()).await;
        let due = due_stores();
        if !due.is_empty() {
            let sweep =
                move || due.iter().filter_map(Weak::upgrade).for_each(|it| it.sweep_and_rest());
            let _ = spawn_blocking(sweep).await;
        }
    }
}

fn due_stores() -> Vec<Weak<Memory>> {
    let mut stores = stores();
    let stores = stores.get_or_insert_default();
    stores.retain(|store| store.strong_count() > 0);
    stores.iter().filter(|store| store.upgrade().is_some_and(|it| it.is_due())).cloned().collect()
}

impl Memory {
    pub fn sweep(&self, now: u64) -> usize {
        let _alone = self.sweeping.lock().unwrap_or_else(PoisonError::into_inner);
        if self.next_expiry.load(Relaxed) > now {
            return 0;
        }
        // Entries written from here on lower it again, and so do the survivors at the end.
        self.next_expiry.store(u64::MAX, Relaxed);
        let mut next_expiry = u64::MAX;
        let removed = self.remove_where(|entry| {
            let expires_at = entry.expires_at();
            if expires_at > now {
                next_expiry = next_expiry.min(expires_at);
            }
            expires_at <= now
        });
        self.next_expiry.fetch_min(next_expiry, Relaxed);
        removed
    }

    /// The number of records that have not expired.
    pub fn size(&self, now: u64) -> usize {
        // During a sweep `next_expiry` says nothing.
        if self.sweeping.try_lock().is_ok_and(|_alone| self.next_expiry.load(Relaxed) > now) {
            return self.entries.len();
        }
        self.entries.iter().filter(|entry| entry.key().expires_at() > now).count()
    }

    pub(super) fn make_room(&self, now: u64) {
        if self.max_bytes <= SMALL_STORE_BYTES {
            self.sweep(now);
        } else if self.next_expiry.load(Relaxed) <= now {
            self.rests_until.store(0, Relaxed);
            SWEEP_WANTED.notify_one();
        }
    }

    fn now(&self) -> u64 {
        let (instant, ms) = self.opened;
        ms.saturating_add(instant.elapsed().as_millis().try_into().unwrap_or(u64::MAX))
    }

    fn is_due(&self) -> bool {
        self.now() >= self.next_expiry.load(Relaxed).max(self.rests_until.load(Relaxed))
    }

    fn sweep_and_rest(&self) {
        let started = Instant::now();
        let removed = self.sweep(self.now());
        let pause = pause_after(started.elapsed(), removed, self.entries.len());
        let pause_ms = u64::try_from(pause.as_millis()).unwrap_or(u64::MAX);
        self.rests_until.store(self.now().saturating_add(pause_ms), Relaxed);
    }
}

/// Only the time spent on live entries counts. Otherwise each pause would leave more to remove than
/// the last, and so lengthen the next.
fn pause_after(took: Duration, removed: usize, kept: usize) -> Duration {
    let live_percent = u32::try_from(kept * 100 / (kept + removed).max(1)).unwrap_or(100);
    SHORTEST_PAUSE.max(took * REST_FACTOR * live_percent / 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_level_off_under_steady_load() {
        let (calls_per_ms, live) = (500, 1_000_000);
        let mut pause = SHORTEST_PAUSE;
        for _ in 0..100 {
            let expired = calls_per_ms * usize::try_from(pause.as_millis()).unwrap();
            let took = Duration::from_nanos((live * 50 + expired * 400) as u64);
            pause = pause_after(took, expired, live);
            assert!(pause < Duration::from_secs(10));
        }
    }
}
