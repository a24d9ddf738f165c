//! What keeps a switch cheap, as far as that shows without a stopwatch.

use crate::analysis::on_disk;
use crate::support::cgroup::Cgroup;
use crate::support::offcpud::{Recorder, offcpud};
use crate::support::process::{Process, run};
use crate::support::workload::workload;
use crate::support::{bpf, scratch};
use libbpf_rs::{MapCore, MapHandle, Program, libbpf_sys as sys};
use rustix::event::{Timespec, poll};
use rustix::fs::{Advice, fadvise};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

const INTERRUPTIBLE: u64 = 1;
const UNINTERRUPTIBLE: u64 = 2;
const REFUSED: u64 = 5;

/// A read that has to wait for the disk, which the kernel makes a killable sleep.
fn read_uncached(file: &File) {
    fadvise(file, 0, None, Advice::DontNeed).unwrap();
    file.read_exact_at(&mut [0], 0).unwrap();
}

#[test]
fn sleeps_in_a_futex_a_timer_a_poll_and_a_read_all_take_the_short_way() {
    const PAUSE: Duration = Duration::from_millis(2);
    let object = bpf::load("usual");
    let _link = bpf::attach(&object, "on_switch");
    let pause = Timespec::try_from(PAUSE).ok();
    let directory = on_disk();
    let mut file = tempfile::tempfile_in(&directory).unwrap();
    file.write_all(&[1; 1 << 16]).and_then(|()| file.sync_all()).unwrap();
    let sleeps: [(_, _, &dyn Fn()); 4] = [
        ("futex", INTERRUPTIBLE, &|| std::thread::park_timeout(PAUSE)),
        ("timer", INTERRUPTIBLE, &|| std::thread::sleep(PAUSE)),
        ("poll", INTERRUPTIBLE, &|| _ = poll(&mut [], pause.as_ref())),
        ("read", UNINTERRUPTIBLE, &|| read_uncached(&file)),
    ];
    for (name, state, sleep) in sleeps {
        let counts = || [state, REFUSED].map(|count| bpf::run(&object, "take", &[count]));
        counts();
        // On a busy machine, some are over before the thread has left its CPU.
        (0..200).for_each(|_| sleep());
        // A waking that races with the switch is refused too.
        let [usual, refused] = counts();
        assert!(usual > 2 * refused, "{name}: {usual} usual and {refused} refused");
    }
}

/// The name of a link's program, and the sections of variables that its instructions point into.
fn sections_used_by(link: OwnedFd) -> (String, BTreeSet<String>) {
    let program = Program::fd_from_id(bpf::field_of(&link, "prog_id").unwrap()).unwrap();
    let mut code = vec![sys::bpf_insn::default(); 1 << 16];
    let mut information = sys::bpf_prog_info {
        xlated_prog_len: size_of_val(&code[..]) as u32,
        xlated_prog_insns: code.as_mut_ptr() as u64,
        ..Default::default()
    };
    let mut size = size_of_val(&information) as u32;
    // SAFETY: the kernel writes at most `size` bytes there, and at most that length of code.
    let status =
        unsafe { sys::bpf_prog_get_info_by_fd(program.as_raw_fd(), &mut information, &mut size) };
    assert_eq!(status, 0);
    code.retain(|it| {
        u32::from(it.code) == sys::BPF_LD | sys::BPF_IMM | sys::BPF_DW
            && u32::from(it.src_reg()) == sys::BPF_PSEUDO_MAP_VALUE
    });
    let map = |it: &sys::bpf_insn| MapHandle::from_map_id(it.imm as u32).unwrap();
    let name = information.name.iter().take_while(|&&it| it != 0).map(|&it| char::from(it as u8));
    (name.collect(), code.iter().map(|it| map(it).name().to_string_lossy().into_owned()).collect())
}

#[test]
fn the_hooks_read_no_setting_at_run_time() {
    let target = Process::spawn(workload("sleeper").args(["36000", "200"]));
    let recorder = Recorder::attach(&target, &[]);
    let links = recorder.process.copy_descriptors("anon_inode:bpf_link");
    let programs: BTreeMap<_, _> = links.into_iter().map(sections_used_by).collect();
    for hook in ["on_switch", "on_waking"] {
        let has = |prefix| programs[hook].iter().any(|name| name.starts_with(prefix));
        assert!(has(".bss.slots") && !has(".rodata.set"), "{programs:?}");
    }
}

#[test]
fn the_hooks_are_simplified_whatever_the_settings() {
    let (directory, cgroup) = (scratch(), Cgroup::v2());
    let in_cgroup = ["-G", cgroup.argument()];
    for scope in [&[][..], &in_cgroup] {
        for flags in [&[][..], &["--no-wakers"], &["--exact"], &["--hook", "switch-out"]] {
            let mut record = offcpud(&[&["record"], scope, flags, &["--", "true"]].concat());
            let log =
                run(record.env("OFFCPUD_LOG", "debug").current_dir(&directory)).succeeded().stderr;
            let has = |hook| log.contains(&format!("simplified {hook}"));
            let has_late_hook = has("on_sched_exit") || has("on_finish_switch");
            assert!(has_late_hook || flags != ["--exact"], "{log}");
            assert!(
                has("on_switch") && has("on_waking") != (flags == ["--no-wakers"]),
                "{flags:?}: {log}"
            );
        }
    }
}
