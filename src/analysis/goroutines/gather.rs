//! Sums censuses into entries.

use super::growth::Trend;
use super::{Goroutines, OfGoroutines};
use crate::analysis::{Class, Classifier, Entry, Interners, Moment, Verdict, ratio};
use crate::model::{Census, Crowd, Numbering, Object, Primitive, TaskState, Timestamp, Wait};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::time::SystemTime;

/// A kind and a stack.
type Place = (usize, usize);

#[derive(Default)]
pub struct Gatherer {
    all: Goroutines,
    /// By place, cgroup and object.
    index: FxHashMap<(Place, usize, Option<usize>), usize>,
    trends: FxHashMap<Place, Trend>,
}

impl Classifier {
    /// The class of a crowd, by the rules alone.
    pub fn classify_crowd(&mut self, census: &Census, crowd: &Crowd) -> Class {
        if crowd.state == TaskState::Running {
            return self.classify_running(&crowd.stack);
        }
        let mut class = self.classify(&Wait { open: true, ..census.as_wait(crowd, Timestamp(0)) });
        let sends = matches!(
            crowd.object.as_deref(),
            Some(Object::Primitive { kind: Primitive::Send, .. })
        );
        let is_runtimes = crowd.kind.comm.starts_with("runtime.") && class.site.depth == Some(0);
        if is_runtimes && crowd.state != TaskState::Runnable {
            (class.verdict, class.evidence) = (Verdict::Idle, Some("it is the runtime's own"));
        } else if sends && class.verdict == Verdict::Unclear {
            (class.verdict, class.evidence) = (Verdict::Stall, Some("its select waits to send"));
            class.what = Some("room in a channel".into());
        }
        class
    }
}

impl Gatherer {
    pub fn add(&mut self, census: &Census, classifier: &mut Classifier, known: &mut Interners) {
        let (seen, sweeps) = self.all.seen.entry(census.pid).or_default();
        let began = std::mem::replace(seen, seen.saturating_add(census.span));
        let looks = ratio(census.span, census.spacing);
        *sweeps += looks;
        let mut places = FxHashMap::<Place, Crowd>::default();
        for crowd in &census.crowds {
            let place = (known.thread(&crowd.kind), known.stack(&crowd.stack));
            let key = (
                place,
                known.cgroup(&census.cgroup),
                crowd.object.as_ref().map(|it| known.object(it)),
            );
            let (wait, entries) = (census.as_wait(crowd, Timestamp(0)), &mut self.all.entries);
            let at = *self.index.entry(key).or_insert_with(|| {
                let (thread, cgroup) =
                    (known.threads.shared(&crowd.kind), known.cgroups.shared(&census.cgroup));
                let (stack, class) =
                    (known.stacks.shared(&crowd.stack), classifier.classify_crowd(census, crowd));
                entries.push(Entry {
                    object: crowd.object.as_ref().map(|object| known.objects.shared(object)),
                    goroutines: Some(OfGoroutines { state: crowd.state, growth: None }),
                    ..Entry::new(thread, cgroup, stack, wait.state, class)
                });
                entries.len() - 1
            });
            let stats = &mut entries[at].stats;
            stats.time = stats.time.saturating_add(wait.duration);
            stats.estimated = stats.time;
            stats.samples =
                stats.samples.saturating_add((looks * crowd.mean as f64 / 1000.0).ceil() as u64);
            if !crowd.oldest.is_zero() {
                let (end, runqueue) = (SystemTime::UNIX_EPOCH, Default::default());
                let oldest = Moment {
                    length: crowd.oldest,
                    end,
                    runqueue,
                    cpu: 0,
                    open: true,
                    estimated: true,
                };
                stats.longest = stats.longest.max(Some(oldest));
            }
            places
                .entry(place)
                .and_modify(|sum| add_up(sum, crowd))
                .or_insert_with(|| crowd.clone());
        }
        for (place, crowd) in places.into_iter().filter(|_| census.is_settled) {
            self.trends.entry(place).or_default().add(began..*seen, &crowd);
        }
    }

    pub fn finish(mut self) -> Goroutines {
        let mut entries: Vec<_> = self.index.iter().map(|(key, &at)| (at, key.0)).collect();
        entries.sort_by_key(|&(at, _)| (Reverse(self.all.entries[at].stats.time), at));
        for (at, place) in entries {
            let seen = self.all.seen_for(self.all.entries[at].thread.pid);
            let growth = self.trends.remove(&place).and_then(|trend| trend.growth(seen));
            self.all.entries[at].goroutines.iter_mut().for_each(|own| own.growth = growth);
        }
        self.all
    }
}

fn add_up(sum: &mut Crowd, part: &Crowd) {
    sum.mean = sum.mean.saturating_add(part.mean);
    sum.first = sum.first.saturating_add(part.first);
    sum.last = sum.last.saturating_add(part.last);
    sum.oldest = sum.oldest.max(part.oldest);
}
