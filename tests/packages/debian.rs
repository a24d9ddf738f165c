//! The static binary and the Debian package.

use crate::Dist;
use crate::support::daemon::Port;
use crate::support::guest::is_inside;
use crate::support::process::{Process, run, stdout_of};
use crate::support::systemd::guest_with_systemd_and;
use crate::support::wait_until;
use crate::support::workload::workload;
use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn the_binary_needs_no_library_and_lintian_finds_no_error() {
    let dist = Dist::build("1");
    let headers = stdout_of(Command::new("readelf").args(["-d", "-l"]).arg(dist.binary));
    assert!(!headers.contains("NEEDED") && !headers.contains("INTERP"), "{headers}");
    let lintian = ["--fail-on", "error"];
    print!("{}", stdout_of(Command::new("lintian").args(lintian).arg(dist.package)));
}

#[test]
fn the_package_installs_upgrades_with_its_history_and_purges() {
    if !is_inside() {
        return guest_with_systemd_and(&["init-system-helpers", "perl-base", "libc-bin"])
            .file_at(Dist::build("2").package, "/2.deb")
            .file_at(Dist::build("3").package, "/3.deb")
            .workloads(&["sleeper"])
            .pass_tests(&["the_package_installs"]);
    }
    let (http, config) = (Port(9747), "/etc/offcpud/offcpud.toml");
    let dpkg = |arguments: &[&str]| stdout_of(Command::new("dpkg").args(arguments));
    let systemctl = |verb: &[&str]| run(Command::new("systemctl").args(verb).arg("offcpud")).stdout;
    let has_history = || !http.folded("since=1h").under("inner").lines.is_empty();

    dpkg(&["--install", "/2.deb"]);
    assert_eq!(systemctl(&["is-enabled"]), "enabled\n");
    http.await_ready();
    let sleeper = Process::spawn(workload("sleeper").args(["1", "600000"]));
    wait_until("history has the sleeper", has_history);
    drop(sleeper);
    let files = dpkg(&["--listfiles", "offcpud"]);
    for file in ["man1/offcpud.1.gz", "completions/offcpud", "_offcpud", "offcpud.fish"] {
        assert!(files.lines().any(|line| line.ends_with(file)), "{files}");
    }

    fs::write(config, "[history]\nmax_age = \"1d\"\n").unwrap();
    let before = systemctl(&["show", "-p", "MainPID"]);
    dpkg(&["--install", "/3.deb"]);
    assert_ne!(systemctl(&["show", "-p", "MainPID"]), before);
    http.await_ready();
    assert!(has_history() && fs::read_to_string(config).unwrap().contains("1d"));

    dpkg(&["--remove", "offcpud"]);
    assert!(http.connect().is_err() && Path::new("/var/lib/offcpud").exists());
    dpkg(&["--purge", "offcpud"]);
    let left = stdout_of(Command::new("find").args([
        "/etc",
        "/lib",
        "/usr",
        "/var",
        "-name",
        "*offcpud*",
    ]));
    assert_eq!(left, "");
}
