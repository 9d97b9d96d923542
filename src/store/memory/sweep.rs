//! Removing expired entries without holding up the JavaScript thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Memory;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// A sweep visits every entry, so it rests this many times as long as the live ones took.
const REST_FACTOR: u32 = 20;
/// Up to this size a store has few enough entries to sweep in about a millisecond.
const SMALL_STORE_BYTES: usize = 4 << 20;

impl Memory {
    pub fn sweep(&self) -> usize {
        let _alone = self.sweeping.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.now();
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
    pub fn size(&self) -> usize {
        let now = self.now();
        // During a sweep `next_expiry` says nothing.
        if self.sweeping.try_lock().is_ok_and(|_alone| self.next_expiry.load(Relaxed) > now) {
            return self.entries.len();
        }
        self.entries.iter().filter(|entry| entry.key().expires_at() > now).count()
    }

    pub(super) fn make_room(&self, now: u64) {
        if self.max_bytes <= SMALL_STORE_BYTES {
            self.sweep();
        } else if self.next_expiry.load(Relaxed) <= now {
            self.sweep_wanted.notify_one();
        }
    }

    /// Runs until the store is dropped.
    pub fn sweeper(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let (store, wanted) = (Arc::downgrade(self), Arc::clone(&self.sweep_wanted));
        async move {
            let mut pause = SHORTEST_PAUSE;
            loop {
                // Either the pause ends or a full store cuts it short.
                let _ = timeout(pause, wanted.notified()).await;
                let Some(store) = store.upgrade() else { return };
                let sweep = spawn_blocking(move || {
                    let started = Instant::now();
                    let removed = store.sweep();
                    pause_after(started.elapsed(), removed, store.entries.len())
                });
                pause = sweep.await.unwrap_or(SHORTEST_PAUSE);
            }
        }
    }
}

/// Removals earn no rest. If they did, each pause would leave more to remove than the last.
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
