//! A file that nobody maps any more is let go, and its frames keep their names.

use super::plugin;
use crate::record::ready;
use crate::support::daemon::Home;
use crate::support::folded::Folded;
use crate::support::offcpud::Recorder;
use crate::support::process::{Process, run, stdout_of};
use crate::support::workload::Workload;
use crate::support::{scratch, wait_until};
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use tempfile::TempDir;

/// No drain comes to the rescue.
const NO_DRAINS: [&str; 2] = ["--drain-interval", "1h"];

struct Volume(TempDir);

impl Volume {
    fn mount() -> Self {
        let volume = Self(scratch());
        stdout_of(Command::new("mount").args(["-t", "tmpfs", "volume"]).arg(volume.0.path()));
        volume
    }

    fn put(&self, file: &Path) -> String {
        let copy = self.0.path().join(file.file_name().unwrap());
        std::fs::copy(file, &copy).unwrap();
        copy.to_str().unwrap().to_owned()
    }

    fn blocks_in_use(&self) -> u64 {
        let stat = rustix::fs::statvfs(self.0.path()).unwrap();
        stat.f_blocks - stat.f_bfree
    }

    fn try_to_unmount(&self) -> bool {
        run(Command::new("umount").arg(self.0.path())).status.success()
    }

    fn await_unmount(&self) {
        let start = Instant::now();
        wait_until("the volume is free", || self.try_to_unmount());
        println!("free after {:?}", start.elapsed());
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        self.try_to_unmount();
    }
}

#[track_caller]
fn assert_named(folded: &Folded, function: &str) {
    assert!(folded.under(function).heaviest().is_whole(), "{folded}");
}

#[test]
fn a_volume_is_free_once_its_plugin_is_unloaded_or_the_worker_that_had_it_is_gone() {
    for mode in ["unload", "worker"] {
        let volume = Volume::mount();
        let mut host = ready("plugin_host", &[mode, &volume.put(&plugin())]);
        let recorder = Recorder::attach(&host, &NO_DRAINS);
        host.go();
        host.await_stdout("done");
        volume.await_unmount();
        assert_named(&recorder.stop().folded(), "in_plugin");
    }
}

#[test]
fn a_deleted_program_gives_its_space_back_when_it_exits_and_keeps_its_names() {
    let volume = Volume::mount();
    let program = volume.put(&Workload::new("plugin_host.c").build());
    let library = volume.put(&plugin());
    let script = r#"echo ready; read go; "$0" keep "$1"; echo gone; read go"#;
    let mut shell = Process::spawn(Command::new("sh").args(["-c", script, &program, &library]));
    shell.await_stdout("ready");
    let recorder = Recorder::attach(&shell, &NO_DRAINS);
    shell.go();
    wait_until("the program runs", || shell.stdout().matches("ready").count() == 2);
    shell.go();
    shell.await_stdout("done");
    [program, library].iter().for_each(|file| std::fs::remove_file(file).unwrap());
    assert!(volume.blocks_in_use() > 0);
    // The wait that this ends is the first at its place in `main`.
    std::thread::sleep(std::time::Duration::from_secs(1));
    shell.go();
    shell.await_stdout("gone");
    wait_until("the space is free", || volume.blocks_in_use() == 0);
    volume.await_unmount();

    let folded = recorder.stop().folded().thread("plugin_host");
    assert_named(&folded, "in_plugin");
    assert_named(&folded.under("read"), "main");
    assert!(folded.heaviest().has("main"), "{folded}");
}

#[test]
fn the_daemon_lets_go_between_its_drains() {
    let volume = Volume::mount();
    let mut host = ready("plugin_host", &["unload", &volume.put(&plugin())]);
    let home = Home::new("");
    let daemon = home.watch(&host);
    host.go();
    host.await_stdout("done");
    volume.await_unmount();
    wait_until("history has the wait", || {
        !daemon.http.folded("since=1h").under("in_plugin").lines.is_empty()
    });
    daemon.stop();
}
