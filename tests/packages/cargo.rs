//! `cargo install`, from git and from the crate's archive.

use crate::build;
use crate::support::folded::Folded;
use crate::support::process::stdout_of;
use crate::support::workload::workload;
use crate::support::{repository, scratch};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Shared with `make build`, so that dependencies are compiled once.
fn target_directory() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or(repository("target"), PathBuf::from)
}

fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([subcommand, "--locked", "--target-dir"]).arg(target_directory());
    cargo
}

#[track_caller]
fn assert_installs_and_records(source: &[&str], home: &Path) {
    build(cargo("install").args(source).args(["--root", "."]).current_dir(home));
    let installed = |arguments: &[&str]| {
        let mut command = Command::new(home.join("bin/offcpud"));
        stdout_of(command.args(arguments).current_dir(home))
    };
    installed(&["record", "--", workload("sleeper").get_program().to_str().unwrap(), "3", "50"]);
    let folded = Folded::parse(&installed(&["report", "--format", "folded"]));
    assert!(folded.under("inner").total().as_millis() >= 147, "{folded}");
}

#[test]
fn an_install_from_git_records() {
    let head = stdout_of(Command::new("git").args(["rev-parse", "HEAD"]));
    let url = format!("file://{}", env!("CARGO_MANIFEST_DIR"));
    assert_installs_and_records(&["--git", &url, "--rev", head.trim()], scratch().path());
}

#[test]
fn an_install_from_the_crates_archive_records() {
    build(cargo("package").args(["--no-verify", "--allow-dirty"]));
    let (home, name) = (scratch(), concat!("offcpud-", env!("CARGO_PKG_VERSION")));
    let archive = target_directory().join(format!("package/{name}.crate"));
    assert!(archive.metadata().unwrap().len() < 10 << 20, "crates.io takes 10 MiB");
    stdout_of(Command::new("tar").arg("-xf").arg(archive).current_dir(&home));
    assert_installs_and_records(&["--path", name], home.path());
}
