//! Which processes have an interpreter.

use crate::capture::Generation;
use crate::runtime::Found;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Shared by the thread that finds them and those that read their processes.
#[derive(Clone, Default)]
pub struct KnownInterpreters(Arc<Mutex<FxHashMap<Generation, Found>>>);

impl KnownInterpreters {
    fn all(&self) -> MutexGuard<'_, FxHashMap<Generation, Found>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, generation: Generation) -> Option<Found> {
        self.all().get(&generation).cloned()
    }

    pub fn insert(&self, generation: Generation, found: Found) {
        self.all().insert(generation, found);
    }

    pub fn remove(&self, generation: Generation) {
        self.all().remove(&generation);
    }
}
