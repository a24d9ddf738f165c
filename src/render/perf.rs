//! A filtered perf.data without the raw payload.
//!
//! Unlike the other formats it keeps each sample's time, so it is made from the updates and not
//! from a profile.

use crate::analysis::{Classifier, Filter, Profile, Rules, Verdict};
use crate::model::{Header, Stack, State, Tid, Update, Wait};
use crate::perfdata::{Layout, Writer};
use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use std::fs::File;
use std::time::Duration;

/// Applies a filter to single waits.
pub struct Selection<'a> {
    filter: &'a Filter,
    classifier: Classifier,
    /// Where a profile found blocked time that is not idle. One wait alone cannot tell.
    busy: FxHashSet<(Tid, Vec<u64>)>,
}

impl<'a> Selection<'a> {
    /// `read` gives the profile of the same updates, and is called only if idleness matters.
    pub fn new(
        filter: &'a Filter,
        rules: Rules,
        read: impl FnOnce() -> Result<Profile>,
    ) -> Result<Self> {
        let entries = filter.no_idle.then(read).transpose()?.into_iter().flat_map(|p| p.entries);
        let busy = entries
            .filter(|entry| entry.class.verdict != Verdict::Idle && !entry.class.reason.is_cpu())
            .map(|entry| (entry.thread.tid, addresses(&entry.stack)));
        Ok(Self { filter, classifier: Classifier::new(rules), busy: busy.collect() })
    }

    /// The parts of the wait that pass.
    fn apply(&mut self, mut wait: Wait) -> Option<Wait> {
        let (mut kept, mut ready, mut count) = (None, Duration::ZERO, 0);
        for mut part in self.classifier.parts(&wait) {
            let is_cpu = part.class.reason.is_cpu();
            if self.filter.no_idle && !is_cpu {
                let busy = self.busy.contains(&(wait.thread.tid, addresses(&wait.stack)));
                part.class.verdict = if busy { Verdict::Unclear } else { Verdict::Idle };
            }
            if self.filter.keeps(&wait.thread, &wait.cgroup, &wait.stack, &part.class) {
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

fn addresses(stack: &Stack) -> Vec<u64> {
    stack.kernel.iter().chain(&stack.user).map(|frame| frame.address).collect()
}

/// Writes the selected updates to a nameless temporary file, since a perf.data needs seeking, and
/// returns that, to be read from its start.
pub fn export(
    header: &Header,
    updates: impl Iterator<Item = Result<Update>>,
    mut selection: Selection,
) -> Result<File> {
    let cannot = || format!("cannot write to {}; set TMPDIR", std::env::temp_dir().display());
    let file = tempfile::tempfile().with_context(cannot)?;
    let mut writer =
        Writer::with_layout(file.try_clone()?, header, Layout::WithoutRaw).with_context(cannot)?;
    for update in updates {
        let selected = match update? {
            Update::Wait(wait) => selection.apply(wait).map(Update::Wait),
            other => Some(other),
        };
        selected.map_or(Ok(()), |update| writer.write(update)).with_context(cannot)?;
    }
    writer.finish().with_context(cannot)?;
    Ok(file)
}
