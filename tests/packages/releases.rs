//! The first release, built from this repository's history, beside the one under test.

use crate::build;
use crate::support::offcpud::{Recorder, binary};
use crate::support::process::stdout_of;
use crate::support::{repository, scratch};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const FIRST_RELEASE: &str = "0e85e88";

static RELEASED: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(FIRST_RELEASE);
    let script = r#"mkdir -p "$1" && git -c safe.directory='*' archive "$0" | tar -xC "$1" &&
        cd "$1" && "$2" build --locked --target-dir target"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, FIRST_RELEASE]).arg(&directory).arg(env!("CARGO"));
    build(shell.current_dir(repository("")));
    directory.join("target/debug/offcpud")
});

/// What both releases write for these arguments, which must be the same bytes.
#[track_caller]
fn same_report(arguments: &[&str], format: &str) -> Vec<u8> {
    let [old, new] = [RELEASED.clone(), binary()].map(|offcpud| {
        let (directory, mut report) = (scratch(), Command::new(offcpud));
        report.arg("report").args(arguments).args(["--format", format, "-o", "out"]);
        stdout_of(report.current_dir(&directory));
        std::fs::read(directory.path().join("out")).unwrap()
    });
    assert!(old == new, "{format} differs for {arguments:?}");
    new
}

#[test]
fn each_release_reads_what_the_other_records() {
    for offcpud in [RELEASED.clone(), binary()] {
        let recording = Recorder::launch(|record| {
            let mut command = Command::new(offcpud);
            command.args(record.get_args()).args(["--drain-interval", "300ms", "--"]);
            command.arg("/usr/bin/python3").arg(repository("tests/workloads/scenes.py"));
            command.arg("alternate");
            command
        })
        .finish();
        let folded = same_report(&[recording.path.to_str().unwrap(), "--wakers"], "folded");
        assert!(String::from_utf8(folded).unwrap().contains("long (scenes.py"));
    }
}

/// The other formats hold findings, which later releases word better.
#[test]
fn the_samples_of_stored_formats_give_the_same_stacks_and_times() {
    for file in ["perf-6.1.data", "perf-7.2.data", "recording-1.data"] {
        let path = repository("tests/data").join(file);
        for format in ["folded", "perf"] {
            assert!(!same_report(&[path.to_str().unwrap()], format).is_empty());
        }
    }
}
