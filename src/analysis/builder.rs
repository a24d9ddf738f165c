//! Sums a stream of updates into a profile.

use super::classify::split;
use super::coverage::Coverage;
use super::intern::Interners;
use super::stats::mean;
use super::{
    Classifier, Entry, Evidence, Moment, Profile, Reason, Recording, Rules, Share, Stats,
    goroutines, judge,
};
use crate::model::{
    Blocking, Delivery, Dormant, Drain, Header, Health, Meanwhile, Numbering, OpenWaits, Queueing,
    Running, Standing, State, ThreadWaker, Timestamp, Update, Wait, WaitKind, Waker, WakerTime,
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// How many direct waits the timelines hold. The longest stay.
const MAX_TIMELINE: usize = 50_000;
/// How many rivals an entry names, beside the one that its waits have in common.
const MAX_RIVALS: usize = 256;

/// Builds a [`Profile`] in memory that grows with the distinct waits, not with their number.
///
/// Call [`begin`](Self::begin) for each file or live recording, then [`add`](Self::add) its updates.
#[derive(Default)]
pub struct ProfileBuilder {
    classifier: Classifier,
    known: Interners,
    index: FxHashMap<Key, usize>,
    entries: Vec<Entry>,
    open: OpenWaits,
    dormant: Dormant,
    direct: BinaryHeap<Reverse<(Moment, usize)>>,
    left_off_timeline: u64,
    header: Option<Header>,
    /// One instant on the current input's two clocks.
    clock: Option<(Timestamp, SystemTime)>,
    coverage: Coverage,
    health: Health,
    evidence: Evidence,
    goroutines: goroutines::Gatherer,
}

/// A wait's blocked time and its run-queue time go to different entries.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Blocked(Standing, Blocking),
    Ready(Standing, Queueing),
    /// A thread, a cgroup and a stack.
    Running([usize; 3]),
}

impl ProfileBuilder {
    /// A builder that classifies by `rules`.
    pub fn new(rules: Rules) -> Self {
        Self { classifier: Classifier::new(rules), ..Self::default() }
    }

    /// The profile of one input that is at hand.
    pub fn of(rules: Rules, header: &Header, updates: &[Update]) -> Profile {
        let mut builder = Self::new(rules);
        builder.begin(header);
        updates.iter().for_each(|update| builder.add(update));
        builder.finish()
    }

    /// Starts another input.
    pub fn begin(&mut self, header: &Header) {
        if self.header.as_ref().is_some_and(|first| first.boot_id != header.boot_id) {
            self.close_open_waits();
        }
        self.coverage.next_input();
        self.header.get_or_insert_with(|| header.clone());
        self.clock = Some((header.start, header.start_wall));
    }

    /// Adds one update of the current input.
    pub fn add(&mut self, update: &Update) {
        match update {
            Update::Wait(wait) => self.add_wait(wait),
            Update::Dormant(dormant) => self.dormant = dormant.clone(),
            Update::Drain(drain) => self.add_drain(drain),
            Update::Running(running) => self.add_running(running),
            Update::Survey(survey) => self.evidence.add(survey),
            Update::Census(census) => {
                self.goroutines.add(census, &mut self.classifier, &mut self.known)
            }
            Update::Life(_) => {}
        }
    }

    /// How many entries there are so far.
    pub fn size(&self) -> usize {
        self.entries.len() + self.open.0.len()
    }

    /// Ends the input, and revises verdicts by who waits for whom.
    pub fn finish(mut self) -> Profile {
        self.close_open_waits();
        let mut entries = self.entries;
        for Reverse((moment, entry)) in self.direct {
            entries[entry].timeline.push(moment);
        }
        for entry in &mut entries {
            if entry.is_first_part() {
                entry.timeline.extend(entry.stats.longest.filter(|wait| !wait.estimated));
            }
            entry.timeline.sort_by_key(|moment| (moment.end, *moment));
            entry.timeline.dedup();
        }
        entries.sort_by_key(|entry| Reverse(entry.stats.time));
        let (start, end, length) = self.coverage.whole().unwrap_or_else(|| {
            let moments = || entries.iter().filter_map(|entry| entry.stats.longest);
            let start = self.clock.map_or(SystemTime::UNIX_EPOCH, |(_, wall)| wall);
            let end = moments().map(|moment| moment.end).max().unwrap_or(start);
            (start, end, end.duration_since(start).unwrap_or_default())
        });
        let (header, health, left_off_timeline) =
            (self.header, self.health, self.left_off_timeline);
        let (unfinished, summarized, cut_off, unrecorded) = Default::default();
        let recording = Recording {
            header,
            start,
            end,
            length,
            health,
            left_off_timeline,
            unfinished,
            summarized,
            cut_off,
            unrecorded,
        };
        let aside = entries.extract_if(.., |entry| entry.class.reason == Reason::Running).collect();
        let (view, hidden, why_empty, demands, baseline) = Default::default();
        let (mut evidence, goroutines) = (self.evidence, self.goroutines.finish());
        // Inputs that ran at the same time have looked at the same time.
        evidence.span = evidence.span.min(length);
        let mut profile = Profile {
            recording,
            entries,
            view,
            aside,
            hidden,
            why_empty,
            evidence,
            demands,
            goroutines,
            baseline,
        };
        judge::revise(&mut profile);
        goroutines::settle(&mut profile);
        profile
    }

    fn add_drain(&mut self, drain: &Drain) {
        std::mem::take(&mut self.dormant).pieces(drain).for_each(|piece| self.add_wait(&piece));
        let (start, end) = (self.wall(drain.start), self.wall(drain.end));
        self.coverage.add(start, end, drain.end.since(drain.start));
        self.health.add(&drain.health);
        if drain.last {
            self.close_open_waits();
        }
    }

    fn add_running(&mut self, running: &Running) {
        let (Running { thread, cgroup, stack, .. }, known) = (running, &mut self.known);
        let key = Key::Running([known.thread(thread), known.cgroup(cgroup), known.stack(stack)]);
        let at = *self.index.entry(key).or_insert(self.entries.len());
        if at == self.entries.len() {
            let stack = known.stacks.shared(stack);
            let (thread, cgroup) = (known.threads.shared(thread), known.cgroups.shared(cgroup));
            let class = self.classifier.classify_running(&stack);
            self.entries.push(Entry::new(thread, cgroup, stack, State::Runnable, class));
        }
        let stats = &mut self.entries[at].stats;
        stats.time = stats.time.saturating_add(running.duration);
        stats.samples = stats.samples.saturating_add(running.samples);
    }

    /// Shares run-queue time out among those who had the CPU.
    fn add_rivals(&mut self, entry: usize, wait: &Wait, time: Duration) {
        for rival in &wait.rivals {
            let (rival, time) = (self.known.threads.shared(rival), time / wait.rivals.len() as u32);
            let rivals = &mut self.entries[entry].rivals;
            match rivals.iter().position(|known| Arc::ptr_eq(&known.of, &rival)) {
                Some(at) => rivals[at].time = rivals[at].time.saturating_add(time),
                None if rivals.len() < MAX_RIVALS => rivals.push(Share { of: rival, time }),
                None => {}
            }
        }
    }

    fn add_wait(&mut self, wait: &Wait) {
        if !wait.open && !matches!(wait.kind, WaitKind::Piece(_)) {
            return self.charge(wait, false);
        }
        self.open.add(wait.clone()).for_each(|done| self.charge(&done, false));
    }

    fn close_open_waits(&mut self) {
        let mut open: Vec<_> = std::mem::take(&mut self.open).0.into_values().collect();
        open.sort_by_key(|wait| wait.thread.tid);
        // A piece from an earlier drain belongs to a wait whose end was summed with others.
        let newest = open.iter().map(|wait| wait.time).max().unwrap_or_default();
        let end = self.coverage.current_end().unwrap_or(self.wall(newest));
        for wait in open {
            let before_end = end.duration_since(self.wall(wait.time)).unwrap_or_default();
            self.charge(&wait, wait.count > 0 || before_end < Duration::from_millis(250));
        }
    }

    fn charge(&mut self, wait: &Wait, still_waiting: bool) {
        let (first, after) = split(wait);
        let never_blocked = wait.state == State::Runnable;
        let moment = Moment {
            length: wait.longest,
            end: self.wall(wait.time),
            runqueue: if never_blocked { wait.longest } else { mean(after, wait.count) },
            cpu: wait.cpu,
            open: wait.open,
            estimated: wait.kind == WaitKind::Share,
        };
        let at = self.entry(wait, never_blocked);
        let entry = &mut self.entries[at];
        entry.still_waiting |= still_waiting;
        entry.stats.count = entry.stats.count.saturating_add(wait.count);
        entry.stats.queued_after = entry.stats.queued_after.saturating_add(after);
        add_time(&mut entry.stats, wait, first, wait.duration, moment);
        if let (Some(Waker::Thread(sum)), Some(Waker::Thread(part))) =
            (&mut entry.waker, &wait.waker)
        {
            sum.time.add(&part.time);
        }
        if wait.delivery == Delivery::Direct && !wait.longest.is_zero() {
            self.keep_direct(moment, at);
        }
        if never_blocked {
            self.add_rivals(at, wait, first);
        }
        if !after.is_zero() {
            let at = self.entry(wait, true);
            self.add_rivals(at, wait, after);
            let stats = &mut self.entries[at].stats;
            stats.wakeups = stats.wakeups.saturating_add(wait.count);
            add_time(stats, wait, after, after, Moment { length: moment.runqueue, ..moment });
        }
    }

    fn keep_direct(&mut self, moment: Moment, entry: usize) {
        if self.direct.len() < MAX_TIMELINE {
            return self.direct.push(Reverse((moment, entry)));
        }
        self.left_off_timeline += 1;
        if let Some(mut shortest) = self.direct.peek_mut()
            && shortest.0.0.length < moment.length
        {
            *shortest = Reverse((moment, entry));
        }
    }

    /// The entry for a wait's run-queue time if `ready`, else for its blocked time.
    fn entry(&mut self, wait: &Wait, ready: bool) -> usize {
        let (standing, known) = (wait.standing(&mut self.known), &mut self.known);
        let key = match ready {
            true => Key::Ready(standing, wait.queueing(known)),
            false => Key::Blocked(standing, wait.blocking(known)),
        };
        if let Some(&at) = self.index.get(&key) {
            return at;
        }
        let mut wait = wait.clone();
        wait.stack = self.known.stacks.shared(&wait.stack);
        let class = match ready {
            true => self.classifier.classify_runqueue(&wait),
            false => self.classifier.classify(&wait),
        };
        let waker = wait.waker.filter(|_| !ready).map(|waker| self.shared_waker(waker));
        let thread = self.known.threads.shared(&wait.thread);
        let cgroup = self.known.cgroups.shared(&wait.cgroup);
        self.entries.push(Entry {
            object: wait.object.filter(|_| !ready).map(|object| self.known.objects.shared(&object)),
            waker_site: match &waker {
                Some(Waker::Thread(waker)) => Some(self.classifier.site(&waker.stack)),
                _ => None,
            },
            waker,
            ..Entry::new(thread, cgroup, wait.stack, wait.state, class)
        });
        self.index.insert(key, self.entries.len() - 1);
        self.entries.len() - 1
    }

    fn shared_waker(&mut self, waker: Waker) -> Waker {
        let Waker::Thread(waker) = waker else { return waker };
        Waker::Thread(ThreadWaker {
            thread: self.known.threads.shared(&waker.thread),
            stack: self.known.stacks.shared(&waker.stack),
            meanwhile: waker.meanwhile.map(|own| Meanwhile {
                stack: self.known.stacks.shared(&own.stack),
                state: own.state,
                object: own.object.map(|object| self.known.objects.shared(&object)),
            }),
            time: WakerTime::default(),
        })
    }

    fn wall(&self, time: Timestamp) -> SystemTime {
        let (origin, wall) = self.clock.unwrap_or((Timestamp(0), SystemTime::UNIX_EPOCH));
        wall_clock(origin, wall, time)
    }
}

/// The wall clock at `time`, given that it read `wall` at `origin`.
pub fn wall_clock(origin: Timestamp, wall: SystemTime, time: Timestamp) -> SystemTime {
    let shifted = match time >= origin {
        true => wall.checked_add(time.since(origin)),
        false => wall.checked_sub(origin.since(time)),
    };
    shifted.unwrap_or(wall)
}

/// Adds `time` of waits whose lengths come to `lengths`, the longest being `longest`.
fn add_time(stats: &mut Stats, wait: &Wait, time: Duration, lengths: Duration, longest: Moment) {
    stats.time = stats.time.saturating_add(time);
    stats.sampled |= wait.sampled;
    if wait.kind == WaitKind::Share {
        stats.estimated = stats.estimated.saturating_add(time);
    }
    if wait.open {
        stats.unfinished = stats.unfinished.saturating_add(time);
    }
    if !wait.longest.is_zero() {
        stats.longest = stats.longest.max(Some(longest));
        stats.add_lengths(wait.count, lengths, longest.length);
    }
}
