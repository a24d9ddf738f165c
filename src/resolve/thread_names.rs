//! What a runtime calls the threads of one process, and when to ask it again.

use crate::model::{Name, Tid};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// Listing the threads takes one part in this many of the time, after a burst of `BURST`.
const PAUSE_FACTOR: u32 = 50;
const BURST: Duration = Duration::from_millis(100);
/// A thread's last waits can fall in the period after its exit.
const KEPT_AFTER_EXIT: u8 = 2;

#[derive(Default)]
pub struct ThreadNames {
    known: FxHashMap<Tid, Known>,
    /// The latest list of this period, by the ids of the process's own PID namespace.
    listed: FxHashMap<u32, Name>,
    /// Threads of this period that are to be asked about before they exit.
    born: Vec<Tid>,
    /// When the lists so far will have been paid for with pauses.
    paid_at: Option<Instant>,
}

struct Known {
    /// The kernel's latest names for it, since its records can come with any of them. A new one
    /// tells that the thread has been renamed.
    comms: [Name; 2],
    name: Option<Name>,
    /// A thread that has just been born may not be listed yet, so it has a second chance.
    chances: u8,
    is_due: bool,
    drains_since_exit: Option<u8>,
}

impl ThreadNames {
    /// The name of the thread that the kernel calls `comm`, which is empty if that is not known.
    pub fn get(
        &mut self,
        tid: Tid,
        comm: &Name,
        inner_id: impl FnOnce() -> Option<u32>,
        list: impl FnOnce() -> Vec<(u32, Name)>,
    ) -> Option<Name> {
        let is_new = !self.known.contains_key(&tid);
        let known = self.known.entry(tid).or_insert_with(|| Known {
            comms: [comm.clone(), comm.clone()],
            name: None,
            chances: 2,
            is_due: true,
            drains_since_exit: None,
        });
        if known.comms[0].is_empty() {
            known.comms[0] = comm.clone();
            known.is_due |= known.name.is_none() && !comm.is_empty();
        } else if !comm.is_empty() && !known.comms.contains(comm) {
            known.comms = [comm.clone(), known.comms[0].clone()];
            (known.chances, known.is_due) = (2, true);
        }
        if !known.is_due {
            return known.name.clone();
        }
        let Some(inner) = inner_id() else {
            (known.chances, known.is_due) = (0, false);
            return known.name.clone();
        };
        let began = Instant::now();
        let paid_at = self.paid_at.map_or(began, |paid_at| paid_at.max(began));
        let mut has_answer = is_new && self.listed.contains_key(&inner);
        if !has_answer && paid_at - began < BURST * PAUSE_FACTOR {
            self.listed = list().into_iter().collect();
            self.paid_at = Some(paid_at + began.elapsed() * PAUSE_FACTOR);
            has_answer = true;
        }
        known.is_due = false;
        if has_answer {
            let name = self.listed.remove(&inner);
            known.chances = if name.is_some() { 0 } else { known.chances.saturating_sub(1) };
            known.name = name.or(known.name.take());
        }
        known.name.clone()
    }

    /// Another thread has this id now.
    pub fn born(&mut self, tid: Tid) {
        self.known.remove(&tid);
        self.born.push(tid);
    }

    pub fn take_born(&mut self) -> Vec<Tid> {
        std::mem::take(&mut self.born)
    }

    pub fn exited(&mut self, tid: Tid) {
        self.known.entry(tid).and_modify(|known| known.drains_since_exit = Some(0));
    }

    /// Marks a drain.
    pub fn sweep(&mut self) {
        (self.listed, self.born) = Default::default();
        self.known.retain(|_, known| {
            known.is_due = known.chances > 0;
            known.drains_since_exit = known.drains_since_exit.map(|drains| drains + 1);
            known.drains_since_exit.is_none_or(|drains| drains <= KEPT_AFTER_EXIT)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    /// Asks about a thread, whose inner id is its own less 100, and counts the lists that it takes.
    fn ask(names: &mut ThreadNames, tid: u32, comm: &str, all: &[&str]) -> (Option<String>, u32) {
        let lists = Cell::new(0);
        let list = || {
            lists.set(lists.get() + 1);
            (1..).zip(all.iter().map(|&name| name.into())).collect()
        };
        let name = names.get(Tid(tid), &comm.into(), || Some(tid - 100), list);
        (name.map(|name| name.to_string()), lists.get())
    }

    #[test]
    fn one_list_serves_all_threads_until_one_is_renamed() {
        let mut names = ThreadNames::default();
        assert_eq!(ask(&mut names, 101, "a", &["a-1", "a-2"]), (Some("a-1".into()), 1));
        assert_eq!(ask(&mut names, 102, "a", &[]), (Some("a-2".into()), 0));
        names.sweep();
        assert_eq!(ask(&mut names, 101, "a", &[]), (Some("a-1".into()), 0));
        assert_eq!(ask(&mut names, 101, "b", &["b-1"]), (Some("b-1".into()), 1));
        assert_eq!(ask(&mut names, 101, "a", &[]), (Some("b-1".into()), 0));
    }

    #[test]
    fn a_thread_that_the_runtime_does_not_know_is_asked_about_twice() {
        let mut names = ThreadNames::default();
        for expected in [1, 1, 0] {
            assert_eq!(ask(&mut names, 102, "gc", &["main"]), (None, expected));
            assert_eq!(ask(&mut names, 102, "gc", &["main"]), (None, 0));
            names.sweep();
        }
    }

    #[test]
    fn a_thread_keeps_its_name_for_its_last_waits_and_no_longer() {
        let mut names = ThreadNames::default();
        ask(&mut names, 101, "a", &["a-1"]);
        names.exited(Tid(101));
        names.sweep();
        assert_eq!(ask(&mut names, 101, "a", &[]), (Some("a-1".into()), 0));
        (0..KEPT_AFTER_EXIT).for_each(|_| names.sweep());
        assert!(names.known.is_empty());
    }
}
