//! What a profile cannot show, so that a report without findings is no false all-clear.

use super::{Entry, Profile, Reason, Verdict};
use crate::model::{Frame, Name};
use std::collections::{BTreeMap, BTreeSet};

/// Runtimes whose tasks wait without a thread, by a function or file of their schedulers.
const SCHEDULERS: [(&str, &str); 3] = [
    ("runtime.mstart", "goroutines"),
    ("beam.smp", "Erlang processes"),
    ("libHSrts", "Haskell threads"),
];
/// Interpreters, by the start of their files' names.
const INTERPRETERS: [&str; 9] =
    ["perl", "lua", "tclsh", "python", "pypy", "php", "ruby", "node", "libcoreclr"];

/// Something that is not seen of a program.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blindness {
    /// Their waits, such as those of "goroutines".
    Tasks(&'static str),
    /// The functions of its interpreter or JIT.
    Frames,
}

fn file_name(frame: &Frame) -> Option<Name> {
    frame.mapping.as_ref().map(|mapping| mapping.module.file_name())
}

fn of_entry(entry: &Entry) -> Option<Blindness> {
    let mut found = None;
    for frame in &entry.stack.user {
        let file = file_name(frame);
        let names = || frame.symbols.iter().map(|it| &it.name).chain(&file);
        if let Some((_, tasks)) =
            SCHEDULERS.iter().find(|it| names().any(|name| name.starts_with(it.0)))
        {
            return Some(Blindness::Tasks(tasks));
        }
        let is_jit = frame.symbols.is_empty()
            && frame.mapping.as_ref().is_some_and(|mapping| mapping.module.is_anonymous());
        let is_interpreter = file.is_some_and(|file| {
            let starts = |name: &&str| {
                file.strip_prefix("lib").unwrap_or(&file).starts_with(name)
                    || file.starts_with(name)
            };
            INTERPRETERS.iter().any(starts)
        });
        found = found.or((is_jit || is_interpreter).then_some(Blindness::Frames));
    }
    found
}

/// The programs that each kind of blindness applies to.
pub fn blind_spots(profile: &Profile) -> BTreeMap<Blindness, BTreeSet<&Name>> {
    let (mut spots, mut understood) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
    let mut seen = rustc_hash::FxHashSet::default();
    let is_wait =
        |it: &&Entry| it.class.verdict != Verdict::Running && it.class.reason != Reason::Preempted;
    for entry in profile.passing().filter(is_wait) {
        let program = &entry.thread.process;
        let goroutines_seen = profile.goroutines.seen_for(entry.thread.pid);
        if entry.is_goroutines()
            || (!goroutines_seen.is_zero() && goroutines_seen >= entry.stats.time / 2)
        {
            continue;
        }
        if !seen.insert((program, super::intern::address(&entry.stack))) {
            continue;
        }
        if entry.stack.user.iter().any(|frame| frame.is_interpreted()) {
            understood.insert(program);
        } else if let Some(blindness) = of_entry(entry) {
            spots.entry(blindness).or_default().insert(program);
        }
    }
    spots.entry(Blindness::Frames).or_default().retain(|program| !understood.contains(program));
    spots.retain(|_, programs| !programs.is_empty());
    spots
}
