//! What the subcommands that analyse waits read.

use super::progress::Progress;
use crate::analysis::{Profile, ProfileBuilder, Rules};
use crate::perfdata::Reader;
use anyhow::Context;
use std::fs::File;
use std::path::PathBuf;

/// The flag that extends the rules.
#[derive(clap::Args)]
pub struct RuleFiles {
    /// More rules for reasons and idleness, in TOML
    #[arg(long = "rules", value_name = "FILE")]
    rule_files: Vec<PathBuf>,
}

impl RuleFiles {
    /// The built-in rules and those of the files.
    pub fn load(&self) -> anyhow::Result<Rules> {
        Rules::load(&self.rule_files)
    }
}

/// Merges recordings into one profile.
pub fn read_profile(files: &[PathBuf], rules: Rules) -> anyhow::Result<Profile> {
    let mut builder = ProfileBuilder::new(rules);
    for path in files {
        let cannot_read = || format!("cannot read {}", path.display());
        let file = File::open(path).with_context(cannot_read)?;
        let _progress = Progress::of_file(format!("Reading {}", path.display()), &file);
        let reader = Reader::from_file(file, path).with_context(cannot_read)?;
        builder.begin(reader.header());
        for update in reader {
            builder.add(&update?);
        }
    }
    let _progress = Progress::spinner("Finding who waits for whom");
    Ok(builder.finish())
}
