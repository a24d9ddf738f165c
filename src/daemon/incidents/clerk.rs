//! Keeps incidents and history in step. It runs on history's thread, which alone waits for the disk.

use super::archive::Archive;
use super::list::List;
use crate::history::Store;
use std::path::Path;
use std::time::Duration;
use tokio::sync::watch;

/// An incident has mostly been opened by this long after its start.
const OPENED_WITHIN: Duration = Duration::from_secs(15);
/// How much history before and after an incident belongs to its evidence.
const MARGIN: Duration = Duration::from_secs(30);

pub struct Clerk<'a> {
    list: &'a watch::Sender<List>,
    changes: watch::Receiver<List>,
    archive: Archive,
    has_failed: bool,
}

impl<'a> Clerk<'a> {
    /// The closed ones in `list` were read from `state_dir`.
    pub fn new(list: &'a watch::Sender<List>, state_dir: &Path) -> Self {
        let mut changes = list.subscribe();
        changes.mark_changed();
        let archive = Archive::new(state_dir, list.borrow().all());
        Self { list, changes, archive, has_failed: false }
    }

    /// Drops the incidents whose history is gone, saves the others, and has their evidence spared.
    pub fn follow(&mut self, store: &mut Store, is_detecting: bool) {
        store.spared.notice = if is_detecting { MARGIN + OPENED_WITHIN } else { Duration::ZERO };
        self.list.send_if_modified(|list| store.oldest().is_some_and(|it| list.forget_before(it)));
        if !self.has_failed && !self.changes.has_changed().unwrap_or(false) {
            return;
        }
        // A copy, since requests need the list while the disk stalls.
        let incidents = self.changes.borrow_and_update().all().to_vec();
        let stretches = incidents.iter().map(|incident| incident.stretch());
        store.spared.stretches = stretches.map(|it| it.start - MARGIN..it.end + MARGIN).collect();
        let saved = self.archive.save(&incidents);
        if let (Err(error), false) = (&saved, self.has_failed) {
            tracing::error!("cannot save the incidents: {error}; /incidents still lists them");
        }
        self.has_failed = saved.is_err();
    }
}
