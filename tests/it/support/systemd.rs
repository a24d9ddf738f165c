//! A guest whose first process is Debian's systemd.

use super::guest::{Guest, Kernel};
use super::peers::fetched;
use super::process::stdout_of;
use super::repository;
use std::process::Command;

/// It also has dpkg. Its script runs as a service.
pub fn guest_with_systemd() -> Guest {
    guest_with_systemd_and(&[])
}

/// The same with further packages, unpacked but not configured.
pub fn guest_with_systemd_and(packages: &[&str]) -> Guest {
    let guest = Guest::new(Kernel::chosen());
    let tree = fetched(&[&["tree", "bookworm", "amd64", "systemd", "dpkg"], packages].concat());
    // The libraries that are there already are this system's, which offcpud needs.
    let copy = "tar -C \"$0\" -c --exclude=./usr/share/doc --exclude=./usr/share/locale \
                --exclude=./usr/share/man --exclude=gconv . | tar -C \"$1\" -x --skip-old-files";
    stdout_of(Command::new("sh").args(["-c", copy]).arg(tree).arg(guest.root()));
    guest.file_at(repository("tests/tools/guest-systemd-init"), "/init")
}
