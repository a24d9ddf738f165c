//! What the subcommands that analyse waits read.

use super::progress::Progress;
use crate::analysis::{Profile, ProfileBuilder, Rules};
use crate::model::{Name, Pid, Thread, Tid, Update};
use crate::perfdata::Reader;
use anyhow::Context;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

/// The flags that choose the rules.
#[derive(clap::Args)]
pub struct RuleFiles {
    /// More rules for reasons and idleness, in TOML
    #[arg(long = "rules", value_name = "FILE")]
    rule_files: Vec<PathBuf>,
    /// Leave out the built-in rules that name a program or a third-party library
    #[arg(long)]
    no_program_rules: bool,
}

impl RuleFiles {
    /// The built-in rules and those of the files.
    pub fn load(&self) -> anyhow::Result<Rules> {
        Rules::load(!self.no_program_rules, &self.rule_files)
    }
}

/// Merges recordings into one profile.
pub fn read_profile(files: &[PathBuf], rules: Rules) -> anyhow::Result<Profile> {
    let mut builder = ProfileBuilder::new(rules);
    let (mut unfinished, mut ids) = (false, (files.len() > 1).then(Ids::default));
    for path in files {
        let cannot_read = || format!("cannot read {}", path.display());
        let file = File::open(path).with_context(cannot_read)?;
        let _progress = Progress::of_file(format!("Reading {}", path.display()), &file);
        let mut reader = Reader::from_file(file, path).with_context(cannot_read)?;
        builder.begin(reader.header());
        for update in &mut reader {
            let update = update?;
            builder.add(&update);
            ids.iter_mut().for_each(|ids| ids.add(&update));
        }
        unfinished |= !reader.ended_well();
        if let Some(tid) = ids.as_mut().and_then(|ids| ids.end_file(&reader.header().boot_id)) {
            tracing::warn!(
                "thread {tid} of {} is another thread in an earlier file, and rows by thread or \
                 process mix the two; report on each file alone for those",
                path.display()
            );
        }
    }
    let _progress = Progress::spinner("Finding who waits for whom");
    let mut profile = builder.finish();
    profile.recording.unfinished = unfinished;
    Ok(profile)
}

/// Finds an id that stands for different threads in files of two boots or PID namespaces.
#[derive(Default)]
struct Ids {
    /// The boot, the process and its name.
    earlier: FxHashMap<Tid, (Name, Pid, Name)>,
    current: FxHashMap<Tid, Arc<Thread>>,
}

impl Ids {
    fn add(&mut self, update: &Update) {
        if let Update::Wait(wait) = update {
            self.current.insert(wait.thread.tid, wait.thread.clone());
        }
    }

    fn end_file(&mut self, boot: &Name) -> Option<Tid> {
        let clashes = self.current.drain().filter_map(|(tid, thread)| {
            let now = (boot.clone(), thread.pid, thread.process.clone());
            self.earlier.insert(tid, now.clone()).filter(|before| *before != now).map(|_| tid)
        });
        clashes.min()
    }
}
