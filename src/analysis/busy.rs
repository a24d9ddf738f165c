//! Wakers that kept others waiting by running, and where they run.

use super::node::{Node, Share, tally};
use super::{Entry, Graph, Reason};
use crate::model::{Ending, Waker, WakerTime};
use rustc_hash::FxHashSet;
use std::time::Duration;

/// The threads that ended a node's waits, if they ran or wanted to for much of that time.
pub struct Busy<'a> {
    /// What they did during those waits, as the kernel measured it.
    pub time: WakerTime,
    /// Where they ran, during the whole recording, as the largest entry of each call site.
    pub sites: Vec<Share<&'a Entry>>,
    /// The time of all those sites.
    pub sampled: Duration,
}

impl<'a> Graph<'a> {
    /// The GIL's holder counts as busy: it lets go as soon as it waits for anything.
    pub fn busy_wakers(&self, of: &Node<'a>) -> Option<Busy<'a>> {
        let (mut time, mut tids) = (WakerTime::default(), FxHashSet::default());
        for entry in &of.entries {
            if let Some(Waker::Thread(waker)) = &entry.waker
                && of.gil_holder.is_none_or(|holder| holder == waker.thread.tid)
            {
                time.add(&waker.time);
                tids.insert(waker.thread.tid);
            }
        }
        let is_measured = time.divided() > of.stats.time / 4;
        let was_busy =
            is_measured && time.running.saturating_add(time.queueing) > time.divided() / 3;
        if !was_busy && of.class().reason != Reason::Gil {
            return None;
        }
        let running = self.nodes.iter().filter(|node| node.class().reason == Reason::Running);
        let theirs = running.flat_map(|node| &node.entries).filter(|entry| {
            tids.contains(&entry.thread.tid) && entry.stack.ending != Ending::Unsampled
        });
        let sites = tally(theirs.map(|&entry| (&entry.class.site, entry, entry.stats.time)));
        let sampled = sites.iter().fold(Duration::ZERO, |sum, site| sum.saturating_add(site.time));
        Some(Busy { time, sites, sampled })
    }
}
