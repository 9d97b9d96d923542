//! The order in which finished keys were written, for a store with `maxEntries`.

use std::collections::{BTreeMap, HashMap};

#[derive(Default)]
pub struct Fifo {
    limit: usize,
    written: u64,
    keys: BTreeMap<u64, Box<[u8]>>,
    positions: HashMap<Box<[u8]>, u64>,
}

impl Fifo {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Puts `key` last, and gives the key that this pushes out.
    pub fn push(&mut self, key: &[u8]) -> Option<Box<[u8]>> {
        self.remove(key);
        self.written += 1;
        self.keys.insert(self.written, key.into());
        self.positions.insert(key.into(), self.written);
        if self.keys.len() <= self.limit {
            return None;
        }
        let (_, oldest) = self.keys.pop_first()?;
        self.positions.remove(&oldest);
        Some(oldest)
    }

    pub fn remove(&mut self, key: &[u8]) {
        if let Some(position) = self.positions.remove(key) {
            self.keys.remove(&position);
        }
    }
}
