//! The surveys of a recording, summed up.

use super::{Entry, Reason, Waiting, bars};
use crate::model::{
    Endpoint, Limit, Listener, Name, Pid, Resource, Sight, Sighting, Survey, Symbol, Tid, Title,
};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Parts of the names of the kernel's functions that bring pages in, or make room for them.
const PAGING: [&str; 6] = [
    "readahead",
    "page_cache_ra",
    "page_cache_sync_ra",
    "do_swap_page",
    "try_to_free_mem_cgroup",
    "mem_cgroup_handle_over_high",
];
/// Those that wait only for a page that is missing, but also run for one that is there.
const READING: [&str; 4] =
    ["filemap_read", "filemap_get_pages", "filemap_fault", "file_buffered_read"];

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
    /// For how long services' clients have been kept waiting without a break, and all the time of
    /// such streaks that were long enough.
    streaks: BTreeMap<Endpoint, Duration>,
    episodes: BTreeMap<Endpoint, Duration>,
    limits: Vec<Limit>,
    titles: FxHashMap<Pid, Name>,
    children: BTreeSet<(Tid, Pid)>,
}

impl Survey {
    /// The services whose clients wait enough for an alarm.
    pub fn kept_waiting(&self) -> impl Iterator<Item = &Endpoint> {
        let is_alarming = |(service, backlog): &&(Endpoint, Duration)| {
            let is_its = |it: &&Sighting| it.sight <= Sight::Watched && it.at.service() == *service;
            Waiting::of(self.sightings.iter().filter(is_its)).is_alarming(*backlog, self.span)
        };
        self.backlogs.iter().filter(is_alarming).map(|(service, _)| service)
    }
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
        self.follow_streaks(survey);
        self.children.extend(&survey.children);
        survey.limits.iter().for_each(|limit| self.add_limit(limit));
        self.titles.extend(survey.titles.iter().map(|title| (title.pid, title.text.clone())));
    }

    fn follow_streaks(&mut self, survey: &Survey) {
        if survey.span.is_zero() {
            return;
        }
        let earlier = std::mem::take(&mut self.streaks);
        for service in survey.kept_waiting() {
            let before = earlier.get(service).copied().unwrap_or_default();
            let streak = before.saturating_add(survey.span);
            self.streaks.insert(service.clone(), streak);
            if streak >= bars::EPISODE {
                let sum = self.episodes.entry(service.clone()).or_default();
                let more = if before < bars::EPISODE { streak } else { survey.span };
                *sum = sum.saturating_add(more);
            }
        }
    }

    /// Whether it is long enough to count by itself, if clients were kept waiting throughout.
    pub fn is_an_episode(&self) -> bool {
        self.span >= bars::EPISODE
    }

    /// One survey that stands for all that were added.
    pub fn into_survey(self) -> Survey {
        let titles = BTreeMap::from_iter(self.titles).into_iter();
        Survey {
            span: self.span,
            looks: self.looks.try_into().unwrap_or(u32::MAX),
            listeners: self.listeners.into_iter().collect(),
            sightings: self.sightings.into_values().collect(),
            backlogs: self.backlogs.into_iter().collect(),
            omitted: self.omitted,
            limits: self.limits,
            titles: titles.map(|(pid, text)| Title { pid, text }).collect(),
            children: self.children.into_iter().collect(),
        }
    }

    /// The time over which to judge a service. A long quiet does not make up for an outage.
    pub fn span_of(&self, service: &Endpoint) -> Duration {
        self.episodes
            .get(service)
            .copied()
            .filter(|&time| time < self.span / 2)
            .unwrap_or(self.span)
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

    fn from(&self, sight: Sight, pid: Pid) -> impl Iterator<Item = &Sighting> {
        let least = Endpoint::Inet { address: ([0; 4], 0).into(), network: 0 };
        let later = self.sightings.range((sight, pid, least)..).map(|(_, sighting)| sighting);
        later.take_while(move |it| it.sight == sight)
    }

    pub fn sightings(&self, sight: Sight) -> impl Iterator<Item = &Sighting> {
        self.from(sight, Pid(0))
    }

    pub fn of(&self, sight: Sight, pid: Pid) -> impl Iterator<Item = &Sighting> {
        self.from(sight, pid).take_while(move |it| it.pid == pid)
    }

    /// The UDP ports that a process listens on.
    pub fn udp_ports(&self, pid: Pid) -> impl Iterator<Item = &Endpoint> {
        let [least, most] = [0, u16::MAX].map(|port| Listener { pid, at: Endpoint::Udp(port) });
        self.listeners.range(least..=most).map(|listener| &listener.at)
    }

    /// The network namespace in which a process was owed replies, or zero.
    pub fn network_of(&self, pid: Pid) -> u32 {
        let network = |it: &Sighting| match it.at {
            Endpoint::Inet { network, .. } => Some(network),
            _ => None,
        };
        self.of(Sight::Owed, pid).find_map(network).unwrap_or(0)
    }

    /// How many were seen at a time, on average.
    pub fn mean(&self, time: Duration) -> f64 {
        super::ratio(time, self.span)
    }

    /// The time in which any client of a service waited.
    pub fn backlog(&self, service: &Endpoint) -> Duration {
        self.backlogs.get(service).copied().unwrap_or_default()
    }

    /// The CPU quota that throttled a process.
    pub fn quota_of(&self, pid: Pid) -> Option<&Limit> {
        self.limits_of(pid).find(|limit| matches!(limit.on, Resource::Cpu { .. }))
    }

    /// The memory limit under which an entry's process thrashed, if that is what its time went to.
    /// Such a process reads again what it has just dropped, so that is not the disk's fault.
    pub fn memory_limit_behind(&self, entry: &Entry) -> Option<&Limit> {
        let mut kernel = entry.stack.kernel.iter().flat_map(|frame| frame.symbols.iter());
        let reading = if entry.class.reason == Reason::Running { &[][..] } else { &READING };
        let is_paging =
            |symbol: &Symbol| PAGING.iter().chain(reading).any(|part| symbol.name.contains(part));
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
