//! What the subcommands that analyse waits read.

use crate::analysis::{Profile, ProfileBuilder, Rules};
use crate::perfdata::Reader;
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
        let reader = Reader::open(path)?;
        builder.begin(reader.header());
        for update in reader {
            builder.add(&update?);
        }
    }
    Ok(builder.finish())
}
