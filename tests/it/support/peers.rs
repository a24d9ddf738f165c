//! Other readers of perf.data.

use super::process::stdout_of;
use super::repository;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// A version of perf.
#[derive(Clone, Copy, Debug)]
pub enum Perf {
    /// 6.1, which reads a sample's ordinary fields.
    Old,
    /// 6.16 or later, which decodes its raw payload.
    New,
}

impl Perf {
    pub const BOTH: [Self; 2] = [Self::Old, Self::New];

    /// A command for `perf SUBCOMMAND -i FILE`, free of the user's settings and caches.
    pub fn command(self, subcommand: &str, file: &Path) -> Command {
        let suite = match self {
            Self::Old => "bookworm",
            Self::New => "sid",
        };
        let mut command = Command::new(fetched(&["perf", suite]));
        command.args(["--no-pager", "--buildid-dir", "/nonexistent", subcommand, "-i"]).arg(file);
        command.env("PERF_CONFIG", "/dev/null").env_remove("DEBUGINFOD_URLS");
        command
    }

    /// The output of that command with `flags`.
    #[track_caller]
    pub fn read(self, subcommand: &str, file: &Path, flags: &[&str]) -> String {
        stdout_of(self.command(subcommand, file).args(flags))
    }

    /// The sum of the samples' periods.
    #[track_caller]
    pub fn total(self, file: &Path) -> Duration {
        let periods = self.read("script", file, &["-F", "period"]);
        periods.split_whitespace().map(|period| Duration::from_nanos(period.parse().unwrap())).sum()
    }
}

/// A command for hotspot's parser on `file`. `--print-stats` makes its output text.
pub fn hotspot_parser(file: &Path) -> Command {
    let files = stdout_of(Command::new("dpkg").args(["-L", "hotspot"]));
    let parser = files.lines().find(|file| file.ends_with("/hotspot-perfparser")).unwrap();
    let mut command = Command::new(parser);
    command.arg("--input").arg(file).env_remove("DEBUGINFOD_URLS");
    command
}

/// The output of `go tool pprof ARGUMENTS`, with times in nanoseconds.
#[track_caller]
pub fn pprof(arguments: &[&str]) -> String {
    let saved = super::scratch();
    let mut command = Command::new("go");
    command.args(["tool", "pprof", "-symbolize=none"]).env("PPROF_TMPDIR", saved.path());
    let in_time = !arguments.iter().any(|argument| argument.starts_with("-sample_index"));
    stdout_of(command.args(in_time.then_some("-unit=ns")).args(arguments))
}

/// The time that `pprof -top` accounts for.
#[track_caller]
pub fn pprof_total(top: &str) -> Duration {
    let nanos = top.split("accounting for ").nth(1).and_then(|rest| rest.split("ns").next());
    Duration::from_nanos(nanos.and_then(|nanos| nanos.parse().ok()).expect(top))
}

/// The path that `tests/tools/fetch ARGUMENTS` prints, after a download if its cache lacks it.
pub fn fetched(arguments: &[&str]) -> PathBuf {
    // Not through `Process`: a slow download is not a hang.
    let output = Command::new(repository("tests/tools/fetch")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}
