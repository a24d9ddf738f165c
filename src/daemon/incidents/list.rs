//! The incidents that a running daemon knows.

use super::incident::{Incident, State};
use std::time::SystemTime;

/// Beyond so many, the oldest that are closed go.
pub const MAX_INCIDENTS: usize = 1000;

/// Oldest first.
#[derive(Default)]
pub struct List {
    all: Vec<Incident>,
    /// How many this daemon has opened.
    pub opened: u64,
}

impl List {
    /// What an earlier daemon left open has an unknown end.
    pub fn new(mut all: Vec<Incident>) -> Self {
        all.iter_mut().filter(|it| it.is_open()).for_each(|it| it.state = State::Unknown);
        Self { all, opened: 0 }
    }

    pub fn all(&self) -> &[Incident] {
        &self.all
    }

    /// Adds or updates an incident, and logs it unless it merely goes on. Returns whether it did.
    pub fn put(&mut self, incident: Incident) -> bool {
        match self.all.iter_mut().rfind(|known| known.id == incident.id) {
            Some(known) if !known.is_open() => return false,
            Some(known) if incident.is_open() && incident.public == known.public => {
                *known = incident;
                return false;
            }
            Some(known) => {
                tracing::info!("{}", incident.log_line());
                *known = incident;
            }
            None => {
                tracing::warn!("{}", incident.log_line());
                self.opened += 1;
                let at = self.all.partition_point(|known| known.start <= incident.start);
                self.all.insert(at, incident);
            }
        }
        let surplus = self.all.len().saturating_sub(MAX_INCIDENTS);
        self.all.extract_if(.., |it| !it.is_open()).take(surplus).for_each(drop);
        true
    }

    /// Closes those that are open, since nobody will see their end.
    pub fn abandon(&mut self) {
        let open: Vec<_> = self.all.iter().filter(|it| it.is_open()).cloned().collect();
        for incident in open {
            self.put(Incident { state: State::Unknown, ..incident });
        }
    }

    /// Drops those that ended before history begins. Returns whether there were any.
    pub fn forget_before(&mut self, oldest: SystemTime) -> bool {
        self.all.extract_if(.., |it| !it.is_open() && it.stretch().end < oldest).count() > 0
    }
}
