//! The surveys of a recording, summed up.

use super::{Entry, Reason, bars};
use crate::model::{
    Endpoint, Limit, Listener, Name, Pid, Resource, Sight, Sighting, Survey, Symbol, Tid,
};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Parts of the names of the kernel's functions that bring pages in, or make room for them.
const PAGING: [&str; 8] = [
    "filemap_read",
    "filemap_get_pages",
    "filemap_fault",
    "file_buffered_read",
    "readahead",
    "do_swap_page",
    "try_to_free_mem_cgroup",
    "mem_cgroup_handle_over_high",
];

/// What is known beside the waits. A file from perf or from the first release has none of it.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The time that the looks stand for.
    pub span: Duration,
    pub looks: u64,
    pub omitted: u64,
    pub listeners: BTreeSet<Listener>,
    last_listeners: Arc<[Listener]>,
    sightings: BTreeMap<(Sight, Pid, Endpoint), Sighting>,
    backlogs: BTreeMap<Endpoint, Duration>,
    limits: Vec<Limit>,
    titles: FxHashMap<Pid, Name>,
    children: BTreeSet<(Tid, Pid)>,
}

impl Evidence {
    pub fn add(&mut self, survey: &Survey) {
        self.span = self.span.saturating_add(survey.span);
        self.looks = self.looks.saturating_add(survey.looks.into());
        self.omitted = self.omitted.saturating_add(survey.omitted);
        if survey.listeners != self.last_listeners {
            self.listeners.extend(survey.listeners.iter().cloned());
            self.last_listeners = survey.listeners.clone();
        }
        for new in &survey.sightings {
            let none = || Sighting { time: Duration::ZERO, ..new.clone() };
            let sum =
                self.sightings.entry((new.sight, new.pid, new.at.clone())).or_insert_with(none);
            (sum.time, sum.oldest) =
                (sum.time.saturating_add(new.time), sum.oldest.max(new.oldest));
        }
        for (service, time) in &survey.backlogs {
            let sum = self.backlogs.entry(service.clone()).or_default();
            *sum = sum.saturating_add(*time);
        }
        self.children.extend(&survey.children);
        survey.limits.iter().for_each(|limit| self.add_limit(limit));
        self.titles.extend(survey.titles.iter().map(|title| (title.pid, title.text.clone())));
    }

    fn add_limit(&mut self, new: &Limit) {
        let kind = |limit: &Limit| std::mem::discriminant(&limit.on);
        let is_it = |known: &&mut Limit| known.cgroup == new.cgroup && kind(known) == kind(new);
        let Some(known) = self.limits.iter_mut().find(is_it) else {
            return self.limits.push(new.clone());
        };
        known.pids.extend(&new.pids);
        known.pids.sort_unstable();
        known.pids.dedup();
        let before = std::mem::replace(&mut known.on, new.on.clone());
        if let Resource::Memory { span, hits, refaults, .. } = &mut known.on
            && let Resource::Memory { span: s, hits: h, refaults: r, .. } = before
        {
            *span = span.saturating_add(s);
            (*hits, *refaults) = (hits.saturating_add(h), refaults.saturating_add(r));
        }
    }

    pub fn sightings(&self, sight: Sight) -> impl Iterator<Item = &Sighting> {
        self.sightings.values().filter(move |it| it.sight == sight)
    }

    /// How many were seen at a time, on average.
    pub fn mean(&self, time: Duration) -> f64 {
        super::ratio(time, self.span)
    }

    /// The share of the looks that found any client of a service waiting.
    pub fn persistence(&self, service: &Endpoint) -> f64 {
        self.backlogs.get(service).map_or(0.0, |&time| self.mean(time))
    }

    /// The CPU quota that throttled a process.
    pub fn quota_of(&self, pid: Pid) -> Option<&Limit> {
        self.limits_of(pid).find(|limit| matches!(limit.on, Resource::Cpu { .. }))
    }

    /// The memory limit under which an entry's process thrashed, if that is what its time went to.
    /// Such a process reads again what it has just dropped, so that is not the disk's fault.
    pub fn memory_limit_behind(&self, entry: &Entry) -> Option<&Limit> {
        let mut kernel = entry.stack.kernel.iter().flat_map(|frame| frame.symbols.iter());
        let is_paging = |symbol: &Symbol| PAGING.iter().any(|part| symbol.name.contains(part));
        let limit = self.thrashing_of(entry.thread.pid)?;
        (entry.class.reason == Reason::Pagefault || kernel.any(is_paging)).then_some(limit)
    }

    fn thrashing_of(&self, pid: Pid) -> Option<&Limit> {
        self.limits_of(pid).find(|limit| match limit.on {
            Resource::Memory { span, hits, refaults, .. } => {
                hits > 0 && refaults as f64 >= bars::REFAULTS * span.as_secs_f64()
            }
            Resource::Cpu { .. } => false,
        })
    }

    fn limits_of(&self, pid: Pid) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(move |limit| limit.pids.contains(&pid))
    }

    /// The processes that a thread has started.
    pub fn children_of(&self, tid: Tid) -> impl Iterator<Item = Pid> {
        self.children.range((tid, Pid(0))..=(tid, Pid(u32::MAX))).map(|&(_, child)| child)
    }

    /// The last title that a process had.
    pub fn title_of(&self, pid: Pid) -> Option<&Name> {
        self.titles.get(&pid)
    }
}
