//! The ways to install offcpud, each tried as its user would. `make test-packages` runs them.

mod cargo;
mod container;
mod debian;
mod kubernetes;
mod releases;
#[path = "../it/support/mod.rs"]
pub mod support;

use std::path::PathBuf;
use std::process::Command;
use support::repository;

/// Runs a build, which may take longer than `Process` allows, and returns its standard output.
#[track_caller]
fn build(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What `make dist` builds.
struct Dist {
    binary: PathBuf,
    package: PathBuf,
}

impl Dist {
    fn build(revision: &str) -> Self {
        let paths = build(Command::new(repository("deploy/dist")).env("REVISION", revision));
        let (binary, package) = paths.trim().split_once('\n').unwrap();
        Self { binary: repository(binary), package: repository(package) }
    }
}
