//! Wakers that kept others waiting by running, and where threads run.

use super::node::{Node, Share, tally};
use super::{Entry, Graph, Reason, total};
use crate::model::{Ending, Symbol, Waker, WakerTime};
use std::time::Duration;

/// The threads that ended a node's waits, if they ran or wanted to for much of that time.
pub struct Busy<'a> {
    /// What they did during those waits, as the kernel measured it.
    pub time: WakerTime,
    /// Their running time, during the whole recording.
    pub running: Option<Node<'a>>,
}

impl<'a> Graph<'a> {
    /// The GIL's holder counts as busy: it lets go as soon as it waits for anything.
    pub fn busy_wakers(&self, of: &Node<'a>, at: usize) -> Option<Busy<'a>> {
        let mut time = WakerTime::default();
        for entry in &of.entries {
            if let Some(Waker::Thread(waker)) = &entry.waker {
                time.add(&waker.time);
            }
        }
        let is_measured = time.divided() > of.stats.time / 4;
        let was_busy =
            is_measured && time.running.saturating_add(time.queueing) > time.divided() / 3;
        let mut edges = self.nodes[at].edges.iter();
        let edge = edges.find(|edge| self.nodes[edge.to].class().reason == Reason::Running);
        let running = edge.map(|edge| self.step(edge).part);
        (was_busy || of.class().reason == Reason::Gil).then_some(Busy { time, running })
    }
}

/// The call path that has most of some running time.
pub struct HotPath<'a> {
    /// Outermost first.
    pub functions: Vec<&'a Symbol>,
    /// How many of them reach down to the application's own last one. All, if none is known to be.
    pub own: usize,
    /// How many of them have nine tenths of the time.
    pub trunk: usize,
    /// The time under it, and all that has stacks.
    pub time: Duration,
    pub sampled: Duration,
    /// Its largest entry.
    pub entry: &'a Entry,
}

impl<'a> Node<'a> {
    /// Of running time: where it was spent, as the largest entry of each call site.
    pub fn sampled_sites(&self) -> Vec<Share<&'a Entry>> {
        tally(self.sampled().map(|entry| (&entry.class.site, entry, entry.stats.time)))
    }

    fn sampled(&self) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().copied().filter(|entry| entry.stack.ending != Ending::Unsampled)
    }

    /// Of running time: goes down from the root for as long as one callee has half of it.
    pub fn hot_path(&self) -> Option<HotPath<'a>> {
        let named = |entry: &'a Entry| {
            let user = &entry.stack.user;
            let is_scripted = user.iter().any(|frame| frame.is_interpreted());
            let frames = user.iter().rev().filter(|frame| frame.is_interpreted() == is_scripted);
            (entry, frames.flat_map(|frame| frame.symbols.iter().rev()).collect::<Vec<_>>())
        };
        let mut paths: Vec<_> = self.sampled().map(named).collect();
        let time_of = |paths: &[(&Entry, _)]| total(paths.iter().map(|it| it.0.stats.time));
        let (sampled, mut functions, mut trunk) = (time_of(&paths), Vec::new(), 0);
        loop {
            let level = functions.len();
            let callees = paths.iter().filter_map(|(entry, path)| {
                path.get(level).map(|&callee| (&callee.name, callee, entry.stats.time))
            });
            let Some(hottest) =
                tally(callees).into_iter().next().filter(|it| it.time >= sampled / 2)
            else {
                let (entry, path) = paths.first()?;
                let application = entry.class.site.application.as_ref();
                // A script's frame has its line after its name there.
                let is_own = |it: &&Symbol| {
                    application.is_some_and(|own| own.name.split(" (").next() == Some(&it.name))
                };
                let own = path.iter().rposition(is_own).map_or(level, |at| level.min(at + 1));
                let time = time_of(&paths);
                return Some(HotPath { functions, own, trunk, time, sampled, entry });
            };
            trunk += usize::from(hottest.time >= sampled - sampled / 10);
            paths.retain(|(_, path)| path.get(level).is_some_and(|it| it.name == hottest.of.name));
            functions.push(hottest.of);
        }
    }
}
