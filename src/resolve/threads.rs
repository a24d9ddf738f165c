//! The threads that the accountant follows.

use super::accounts::Accounts;
use super::running::RunningAccount;
use crate::capture::{Who, is_alive};
use crate::model::{Dormant, Serial, Tid, Timestamp, Wait};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A thread that has not been heard of for this many drains is looked for in /proc. The record of
/// its exit may have been lost, or the iterator may have passed it by.
const SILENT_DRAINS: u32 = 4;

pub struct Tracked {
    pub accounts: Accounts,
    pub running: RunningAccount,
    tid: Tid,
    /// Drains since it was last heard of.
    silent_for: u32,
    /// The latest time that any record has told of it.
    pub heard_at: Timestamp,
    pub exited: Option<Timestamp>,
}

impl Tracked {
    /// Its ledger counts from its birth, so it would all be yielded again if it came back.
    fn can_be_forgotten(&self) -> bool {
        match self.exited {
            // Its last waits can fall in the period after its exit.
            Some(_) => self.silent_for > 1,
            None => self.silent_for > SILENT_DRAINS && !is_alive(self.tid),
        }
    }
}

#[derive(Default)]
pub struct Threads {
    threshold: Duration,
    active: FxHashMap<Serial, Box<Tracked>>,
    /// A drain does not look at these. Each has its key in `dormant_waits`.
    dormant: FxHashMap<Serial, (u64, Box<Tracked>)>,
    dormant_waits: BTreeMap<u64, Arc<Wait>>,
    next_key: u64,
    last_drain: Timestamp,
}

impl Threads {
    pub fn new(threshold: Duration) -> Self {
        Self { threshold, ..Self::default() }
    }

    /// The thread that a record is about, which tells of times up to `time`.
    pub fn hear_of(&mut self, serial: Serial, who: &Who, time: Timestamp) -> &mut Tracked {
        self.rouse(serial);
        let tracked = self.active.entry(serial).or_insert_with(|| {
            let (accounts, running) = (Accounts::new(serial, self.threshold), Default::default());
            Box::new(Tracked {
                accounts,
                running,
                tid: who.tid,
                silent_for: 0,
                heard_at: time,
                exited: None,
            })
        });
        (tracked.tid, tracked.silent_for) = (who.tid, 0);
        tracked.heard_at = tracked.heard_at.max(time);
        tracked
    }

    /// Takes a thread to have slept through this period, unless it has been heard of in it.
    pub fn lay_dormant(&mut self, serial: Serial) {
        let silent = self.active.get(&serial).filter(|tracked| tracked.silent_for > 0);
        if let Some(piece) = silent.and_then(|it| it.accounts.piece_until(self.last_drain))
            && let Some(tracked) = self.active.remove(&serial)
        {
            self.next_key += 1;
            self.dormant_waits.insert(self.next_key, piece);
            self.dormant.insert(serial, (self.next_key, tracked));
        }
    }

    pub fn rouse(&mut self, serial: Serial) {
        if let Some((key, mut tracked)) = self.dormant.remove(&serial) {
            self.dormant_waits.remove(&key);
            tracked.accounts.lay_dormant_until(self.last_drain);
            tracked.heard_at = tracked.heard_at.max(self.last_drain);
            self.active.insert(serial, tracked);
        }
    }

    /// Ends a period: has `settle` see to each active thread, and gives the waits of the others.
    pub fn drain(&mut self, end: Timestamp, mut settle: impl FnMut(&mut Tracked)) -> Dormant {
        self.active.retain(|_, tracked| {
            settle(tracked);
            tracked.silent_for += 1;
            !tracked.can_be_forgotten()
        });
        self.active.shrink_to(2 * self.active.len());
        self.last_drain = end;
        Dormant(self.dormant_waits.values().cloned().collect())
    }
}
