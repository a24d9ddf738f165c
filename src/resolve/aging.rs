//! A table that forgets what has not been used for a few drains.

use rustc_hash::FxHashMap;
use std::hash::Hash;

/// The kernel repeats a definition every second drain, and a waker's stack can be defined long before
/// the wait that it ended is delivered.
const KEPT_FOR_DRAINS: u64 = 4;

pub struct Aging<K, V> {
    entries: FxHashMap<K, (V, u64)>,
    drains: u64,
}

impl<K, V> Default for Aging<K, V> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), drains: 0 }
    }
}

impl<K: Eq + Hash, V> Aging<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        let (value, used) = self.entries.get_mut(key)?;
        *used = self.drains;
        Some(value)
    }

    pub fn get_or(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let (value, used) = self.entries.entry(key).or_insert_with(|| (make(), 0));
        *used = self.drains;
        value
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.entries.insert(key, (value, self.drains));
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.remove(key).map(|(value, _)| value)
    }

    pub fn keys_where(&self, test: impl Fn(&V) -> bool) -> Vec<K>
    where
        K: Clone,
    {
        let passing = self.entries.iter().filter(|(_, (value, _))| test(value));
        passing.map(|(key, _)| key.clone()).collect()
    }

    /// Marks a drain.
    pub fn sweep(&mut self) {
        self.drains += 1;
        self.entries.retain(|_, (_, used)| self.drains - *used <= KEPT_FOR_DRAINS);
        self.entries.shrink_to(self.entries.len() * 2);
    }
}
