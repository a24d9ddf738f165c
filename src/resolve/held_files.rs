//! The files that one process keeps us holding open.
//!
//! An open file keeps its volume busy and its space taken, and the kernel tells of no unmapping. So
//! whenever a process's code may have changed, /proc is asked what it still maps.

use super::space::Space;
use crate::capture::Mapped;
use crate::model::{Pid, Tid, Timestamp};
use crate::symbols::{Binary, Identity, Ration};
use crate::target::proc_maps;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone)]
struct Held {
    binary: Arc<Binary>,
    identity: Identity,
    /// Where it was last seen.
    range: Range<u64>,
    /// When it was found unmapped. Stacks from before that are still to come.
    unmapped_at: Option<Timestamp>,
}

/// By the binaries' ids. Forks share the table until one of them changes it.
#[derive(Clone, Default)]
pub struct HeldFiles(Arc<BTreeMap<u64, Held>>);

/// What a look at a process found.
pub enum Finding {
    AsBefore,
    Changed { thread: Tid, mapped: Vec<Mapped> },
    Gone,
}

impl HeldFiles {
    pub fn get(&self, id: u64) -> Option<&Arc<Binary>> {
        self.0.get(&id).map(|held| &held.binary)
    }

    /// Where descriptors run short, a file is not held, but opened again when a stack needs it.
    pub fn hold(&mut self, binary: Arc<Binary>, mapped: &Mapped) {
        let known = self.0.get(&binary.id());
        let is_held = known
            .is_some_and(|held| held.unmapped_at.is_none() && held.identity == mapped.identity);
        let costs_nothing = known.is_some() || Arc::strong_count(&binary) > 2;
        let is_file = binary.elf().is_some() && mapped.path.is_absolute();
        if !is_held && (costs_nothing || Ration::is_plenty()) && is_file {
            let (identity, range) = (mapped.identity.clone(), mapped.range.clone());
            let held = Held { binary, identity, range, unmapped_at: None };
            Arc::make_mut(&mut self.0).insert(held.binary.id(), held);
        }
    }

    /// Whether a space has each of them where it was last seen.
    pub fn all_lie_in(&self, space: &Space) -> bool {
        self.0.iter().all(|(&id, held)| {
            let file = space.region_at(held.range.start).and_then(|region| region.file.as_ref());
            file.is_some_and(|file| file.known.id == id)
        })
    }

    /// A job that looks at the process. It takes the process's mmap lock, and so may hang.
    pub fn look(&self, pid: Pid, thread: Tid) -> impl FnOnce() -> Finding + Send + use<> {
        let mapped = self.0.values().filter(|held| held.unmapped_at.is_none());
        let links: Vec<_> =
            mapped.map(|held| (held.range.clone(), held.binary.module().path.clone())).collect();
        move || {
            if !links.is_empty() && links.iter().all(|link| is_mapped(thread, link)) {
                return Finding::AsBefore;
            }
            match proc_maps::read(pid, thread) {
                Some((thread, text)) => {
                    let lines = proc_maps::lines(pid, Timestamp(0), &text);
                    Finding::Changed { thread, mapped: lines.map(|line| line.mapped).collect() }
                }
                None => Finding::Gone,
            }
        }
    }

    /// Takes note of all that the process mapped when it was looked at, which was before `now`.
    pub fn keep_only(&mut self, mapped: &[Mapped], now: Timestamp) {
        let places: std::collections::HashMap<_, _> =
            mapped.iter().map(|mapped| (&mapped.identity, &mapped.range)).collect();
        for held in Arc::make_mut(&mut self.0).values_mut() {
            match places.get(&held.identity) {
                Some(&range) => held.range = range.clone(),
                None => drop(held.unmapped_at.get_or_insert(now)),
            }
        }
    }

    /// Lets go of what was found unmapped before `time`. True if more are waiting for that.
    pub fn release(&mut self, time: Timestamp) -> bool {
        let is_due = |held: &Held| held.unmapped_at.is_some_and(|at| at <= time);
        if self.0.values().any(is_due) {
            Arc::make_mut(&mut self.0).retain(|_, held| !is_due(held));
        }
        self.0.values().any(|held| held.unmapped_at.is_some())
    }
}

/// This is cheap, however many mappings the process has.
fn is_mapped(thread: Tid, (range, path): &(Range<u64>, PathBuf)) -> bool {
    let link = format!("/proc/{thread}/map_files/{:x}-{:x}", range.start, range.end);
    std::fs::read_link(link).is_ok_and(|target| target == *path)
}
