//! Runs the binary under test.

use super::folded::Folded;
use super::process::{Process, run, stdout_of, wrapped};
use super::scratch;
use rustix::process::Signal;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use tempfile::TempDir;

/// The binary under test. `OFFCPUD_BIN` names another, such as an installed one.
pub fn binary() -> PathBuf {
    std::env::var_os("OFFCPUD_BIN").map_or(env!("CARGO_BIN_EXE_offcpud").into(), PathBuf::from)
}

/// A command for it, with these first arguments.
pub fn offcpud(arguments: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.args(arguments).env_remove("DEBUGINFOD_URLS");
    command
}

/// Records `command` from its start to its end, which must be a success.
#[track_caller]
pub fn record(flags: &[&str], command: &Command) -> Recording {
    Recorder::launch(|record| {
        let mut line = vec![record.get_program()];
        line.extend(record.get_args().chain(flags.iter().map(std::ffi::OsStr::new)));
        line.push("--".as_ref());
        let mut whole = wrapped(&line, command);
        if !command.get_envs().any(|(name, _)| name == "DEBUGINFOD_URLS") {
            whole.env_remove("DEBUGINFOD_URLS");
        }
        whole
    })
    .finish()
}

/// An `offcpud record` that has begun to record.
pub struct Recorder {
    pub process: Process,
    pub path: PathBuf,
    directory: TempDir,
}

impl Recorder {
    /// Starts `offcpud record FLAGS`, which must name a target.
    #[track_caller]
    pub fn start(flags: &[&str]) -> Self {
        Self::launch(|mut record| {
            record.args(flags);
            record
        })
    }

    /// Starts `offcpud record -p PID FLAGS`.
    #[track_caller]
    pub fn attach(target: &Process, flags: &[&str]) -> Self {
        Self::start(&[&["-p", &target.pid().to_string()], flags].concat())
    }

    /// Starts what `complete` makes of `offcpud record -o FILE`.
    #[track_caller]
    pub fn launch(complete: impl FnOnce(Command) -> Command) -> Self {
        let directory = scratch();
        let path = directory.path().join("offcpu.data");
        let record = offcpud(&["record", "-o", path.to_str().unwrap()]);
        let process = Process::spawn(&mut complete(record));
        process.await_stderr("Recording");
        Self { process, path, directory }
    }

    /// The folded stacks that its drains have written, if any.
    pub fn folded_so_far(&self) -> String {
        run(offcpud(&["report", "--format", "folded"]).arg(&self.path)).stdout
    }

    /// Stops it as Ctrl-C would.
    #[track_caller]
    pub fn stop(self) -> Recording {
        self.process.signal(Signal::INT);
        self.finish()
    }

    /// Waits until it stops by itself, which must be a success.
    #[track_caller]
    pub fn finish(self) -> Recording {
        let finished = self.process.finish().succeeded();
        // The recorder checks that no thread has waited for longer than it lived.
        assert!(!finished.stderr.contains("could not be true"), "{}", finished.stderr);
        Recording {
            path: self.path,
            stdout: finished.stdout,
            stderr: finished.stderr,
            _directory: self.directory,
        }
    }
}

/// A recorded file, removed on drop.
pub struct Recording {
    pub path: PathBuf,
    /// What the recorded command printed.
    pub stdout: String,
    /// The summary, and the command's errors.
    pub stderr: String,
    _directory: TempDir,
}

/// A row of `report --format json --by thread`.
#[derive(Clone, Debug, Deserialize)]
pub struct ThreadRow {
    pub key: String,
    pub pid: u32,
    pub tid: u32,
    pub seconds: f64,
    pub count: u64,
}

impl ThreadRow {
    pub fn time(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }
}

impl Recording {
    /// The output of `offcpud report FILE FLAGS`.
    #[track_caller]
    pub fn report(&self, flags: &[&str]) -> String {
        stdout_of(offcpud(&["report"]).arg(&self.path).args(flags))
    }

    #[track_caller]
    pub fn folded(&self) -> Folded {
        Folded::parse(&self.report(&["--format", "folded"]))
    }

    /// The output of `offcpud report FILE --format json FLAGS`.
    #[track_caller]
    pub fn json(&self, flags: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.report(&[&["--format", "json"], flags].concat())).unwrap()
    }

    #[track_caller]
    pub fn threads(&self) -> Vec<ThreadRow> {
        self.threads_where(&[])
    }

    /// The time and the number of the waits that pass `report`'s filters.
    #[track_caller]
    pub fn tally(&self, filters: &[&str]) -> (Duration, u64) {
        let rows = self.threads_where(filters);
        (rows.iter().map(ThreadRow::time).sum(), rows.iter().map(|row| row.count).sum())
    }

    /// The time of each cgroup, by its path.
    #[track_caller]
    pub fn cgroups(&self) -> BTreeMap<String, Duration> {
        let report = self.json(&["--by", "cgroup"]);
        let entry = |row: &serde_json::Value| {
            let time = Duration::from_secs_f64(row["seconds"].as_f64().unwrap());
            (row["key"].as_str().unwrap().to_owned(), time)
        };
        report["rows"].as_array().unwrap().iter().map(entry).collect()
    }

    #[track_caller]
    fn threads_where(&self, filters: &[&str]) -> Vec<ThreadRow> {
        let mut report = self.json(&[&["--by", "thread"], filters].concat());
        serde_json::from_value(report["rows"].take()).unwrap()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the recording's output\n{}{}", self.stdout, self.stderr);
        }
    }
}
