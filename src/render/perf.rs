//! A filtered perf.data without the raw payload.
//!
//! Unlike the other formats it keeps each sample's time, so it is made from the updates and not
//! from a profile.

use crate::analysis::{Classifier, Filter, Interner, Profile, Reason, Rules, Sieve, Verdict, View};
use crate::model::{Census, Dormant, Header, Running, Stack, State, Tid, Update, Wait};
use crate::perfdata::{Layout, Writer};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

/// Why `--by` is refused.
pub const NO_KEYS: &str =
    "a perf.data holds samples, not sums; leave `by` out, and use perf's --sort";

/// Applies a filter to single waits.
pub struct Selection {
    sieve: Sieve,
    filter: Filter,
    view: View,
    no_idle: bool,
    classifier: Classifier,
    /// Where a profile found blocked time that is not idle, and whether it was for a lock. One wait
    /// alone cannot tell.
    busy: FxHashMap<(Tid, u32), bool>,
    /// Numbers the stacks in `busy`.
    stacks: Interner<Stack>,
}

impl Selection {
    /// `read` gives the profile of the same updates, and is called only if its rulings matter.
    pub fn new(
        filter: &Filter,
        rules: Rules,
        read: impl FnOnce() -> Result<Profile>,
    ) -> Result<Self> {
        let is_revised = |reason: &Reason| matches!(reason, Reason::Lock | Reason::Other);
        let matter = filter.no_idle || filter.reasons.iter().any(is_revised);
        let (mut busy, mut stacks) = (FxHashMap::default(), Interner::default());
        for entry in matter
            .then(read)
            .transpose()?
            .into_iter()
            .flat_map(|all| [all.entries, all.aside])
            .flatten()
        {
            if entry.class.verdict != Verdict::Idle && entry.is_blocked() {
                let place = (entry.thread.tid, stacks.id(&entry.stack));
                *busy.entry(place).or_default() |= entry.class.reason == Reason::Lock;
            }
        }
        let (sieve, classifier) = (Sieve::new(filter), Classifier::new(rules));
        Ok(Self {
            sieve,
            view: filter.view(),
            filter: filter.clone(),
            no_idle: filter.no_idle,
            classifier,
            busy,
            stacks,
        })
    }

    /// As [`Sieve::why_empty`], once the updates have been exported.
    pub fn why_empty(&self) -> Option<String> {
        self.sieve.why_empty()
    }

    /// Running time that is not in view stays in the file, for offcpud alone.
    fn keeps(&mut self, Running { thread, cgroup, stack, .. }: &Running) -> bool {
        let class = self.classifier.classify_running(stack);
        match self.view {
            View::OffCpu => self.filter.keeps(thread, cgroup, stack, &class),
            _ => self.sieve.keeps(thread, cgroup, stack, &class),
        }
    }

    /// The crowds that pass. Those that are not in view stay in the file, for offcpud alone.
    fn crowds(&mut self, census: &Census) -> Census {
        let mut crowds = census.crowds.clone();
        crowds.retain(|crowd| {
            let mut class = self.classifier.classify_crowd(census, crowd);
            if self.no_idle && class.verdict != Verdict::Running && !class.reason.is_cpu() {
                let is_busy =
                    self.busy.contains_key(&(crowd.kind.tid, self.stacks.id(&crowd.stack)));
                class.verdict = if is_busy { Verdict::Unclear } else { Verdict::Idle };
            }
            match self.view {
                View::Goroutines => {
                    self.sieve.keeps(&crowd.kind, &census.cgroup, &crowd.stack, &class)
                }
                _ => self.filter.keeps(&crowd.kind, &census.cgroup, &crowd.stack, &class),
            }
        });
        Census { crowds, ..census.clone() }
    }

    /// The parts of the wait that pass.
    fn apply(&mut self, mut wait: Wait) -> Option<Wait> {
        let (mut kept, mut ready, mut count) = (None, Duration::ZERO, 0);
        for mut part in self.classifier.parts(&wait) {
            let is_cpu = part.class.reason.is_cpu();
            if !is_cpu && (self.no_idle || !self.busy.is_empty()) {
                let busy = self.busy.get(&(wait.thread.tid, self.stacks.id(&wait.stack)));
                part.class.verdict = if busy.is_some() { Verdict::Unclear } else { Verdict::Idle };
                if part.class.reason == Reason::Other && busy == Some(&true) {
                    part.class.reason = Reason::Lock;
                }
            }
            if self.sieve.keeps(&wait.thread, &wait.cgroup, &wait.stack, &part.class) {
                *kept.get_or_insert(Duration::ZERO) += part.duration;
                ready += if is_cpu { part.duration } else { Duration::ZERO };
                count += part.count;
            }
        }
        (wait.duration, wait.count) = (kept?, count);
        if wait.state != State::Runnable {
            wait.runqueue = ready;
        }
        Some(wait)
    }
}

/// Writes the selected updates to a nameless temporary file, since a perf.data needs seeking, and
/// returns that, to be read from its start. The file lies in the first of `places` that takes it, and
/// ends early once it is larger than `limit`.
pub fn export(
    header: &Header,
    updates: impl Iterator<Item = Result<Update>>,
    selection: &mut Selection,
    places: &[PathBuf],
    limit: u64,
) -> Result<File> {
    let cannot = || format!("cannot write to {}; set TMPDIR", std::env::temp_dir().display());
    let file = places.iter().find_map(|place| tempfile::tempfile_in(place).ok());
    let file = file.with_context(cannot)?;
    let layout = match selection.view {
        View::OffCpu => Layout::WithoutRaw,
        View::Goroutines => Layout::OfTasks,
        View::OnCpu | View::Wall => Layout::WithCpuClock,
    };
    let mut writer = Writer::with_layout(file.try_clone()?, header, layout).with_context(cannot)?;
    let mut dormant = Dormant::default();
    for update in updates {
        let update = update?;
        if let Update::Drain(drain) = &update
            && !selection.view.is_sampled()
        {
            let dormant = std::mem::take(&mut dormant);
            for piece in dormant.pieces(drain).filter_map(|piece| selection.apply(piece)) {
                writer.write(Update::Wait(piece)).with_context(cannot)?;
            }
        }
        let selected = match update {
            Update::Dormant(list) => {
                dormant = list;
                None
            }
            Update::Wait(_) if selection.view.is_sampled() => None,
            Update::Running(_) if selection.view == View::Goroutines => None,
            Update::Census(census) => Some(Update::Census(selection.crowds(&census).into())),
            Update::Wait(wait) => selection.apply(wait).map(Update::Wait),
            Update::Running(running) => {
                selection.keeps(&running).then_some(Update::Running(running))
            }
            other => Some(other),
        };
        selected.map_or(Ok(()), |update| writer.write(update)).with_context(cannot)?;
        if writer.size() > limit {
            break;
        }
    }
    writer.finish().with_context(cannot)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::samples::{profile, script_stack, stack, thread, wait};

    #[test]
    fn a_futex_that_only_the_profile_shows_to_be_a_lock_passes_as_one() {
        let waits = ["contended", "parked"]
            .map(|site| wait(&thread(1, "app"), &stack("futex_wait", site), 100));
        let mut judged = profile(waits.clone());
        let contended = judged.entries.iter_mut().find(|entry| entry.stack == waits[0].stack);
        let class = &mut contended.unwrap().class;
        assert_eq!(std::mem::replace(&mut class.reason, Reason::Lock), Reason::Other);
        for (reason, expected) in [(Reason::Lock, [true, false]), (Reason::Other, [false, true])] {
            let filter = Filter { reasons: vec![reason], ..Filter::default() };
            let mut selection =
                Selection::new(&filter, Rules::default(), || Ok(judged.clone())).unwrap();
            assert_eq!(waits.clone().map(|wait| selection.apply(wait).is_some()), expected);
        }
    }

    #[test]
    fn functions_of_a_script_are_judged_apart_though_their_addresses_agree() {
        let waits = ["rest", "work"].map(|name| wait(&thread(1, "app"), &script_stack(name), 100));
        let mut judged = profile(waits.clone());
        for entry in &mut judged.entries {
            let rests = entry.stack == waits[0].stack;
            entry.class.verdict = if rests { Verdict::Idle } else { Verdict::Stall };
        }
        let filter = Filter { no_idle: true, ..Filter::default() };
        let mut selection = Selection::new(&filter, Rules::default(), || Ok(judged)).unwrap();
        assert_eq!(waits.map(|wait| selection.apply(wait).is_some()), [false, true]);
    }
}
