//! Every compiler, linker and way of building, with the exact call chain.

use super::{assert_chain, shipped, sleeps};
use crate::support::folded::Folded;
use crate::support::offcpud::{Recorder, record};
use crate::support::process::{Process, stdout_of};
use crate::support::wait_until;
use crate::support::workload::Workload;
use std::process::Command;

const LINKERS: [&str; 3] = ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"];
const FRAME_POINTERS: [&str; 2] = ["-fomit-frame-pointer", "-fno-omit-frame-pointer"];

/// Every choice of one item from each list, split into flags.
fn combinations<'a>(lists: &[&[&'a str]]) -> Vec<Vec<&'a str>> {
    lists.iter().fold(vec![Vec::new()], |chosen, list| {
        let extend = |flags: &Vec<&'a str>| {
            Vec::from_iter(
                list.iter().map(|item| [flags.clone(), item.split(' ').collect()].concat()),
            )
        };
        chosen.iter().flat_map(extend).collect()
    })
}

/// Runs every build once, in one recording, and gives each one's sleeps to `check`.
fn record_each(base: &Workload, builds: &[Vec<&str>], check: impl Fn(&Folded)) {
    let name = |index| format!("build{index}");
    let build =
        |(index, flags): (_, &Vec<_>)| base.clone().flags(flags).named(&name(index)).build();
    let mut all = Command::new("sh");
    all.args(["-ec", "for program; do $program; done", "sh"]);
    let folded = sleeps(&record(&[], all.args(builds.iter().enumerate().map(build))).folded());
    for (index, flags) in builds.iter().enumerate() {
        eprintln!("checking {flags:?}");
        check(&folded.thread(&name(index)));
    }
}

fn check_c(folded: &Folded) {
    assert_chain(folded.under("main").heaviest(), "_start;*;main;outer;middle;inner;*");
    assert_chain(folded.under("worker").heaviest(), "*;worker;middle;inner;*");
}

fn check_c_compiler(compiler: &str) {
    let builds = combinations(&[&FRAME_POINTERS, &LINKERS, &["-fPIE -pie", "-no-pie", "-static"]]);
    record_each(&Workload::new("chain.c").compiler(compiler), &builds, check_c);
}

#[test]
fn gcc_builds_have_their_exact_chains() {
    check_c_compiler("gcc");
}

#[test]
fn clang_builds_have_their_exact_chains() {
    check_c_compiler("clang");
}

#[test]
fn musl_builds_have_their_exact_chains() {
    let tables = ["-fasynchronous-unwind-tables", "-fno-asynchronous-unwind-tables"];
    let builds = combinations(&[&FRAME_POINTERS, &tables, &["-pie", "-static"]]);
    record_each(&Workload::new("chain.c").compiler("musl-gcc"), &builds, check_c);
}

#[test]
fn cpp_builds_have_their_exact_chains_while_an_exception_is_in_flight() {
    for compiler in ["g++", "clang++"] {
        let builds = combinations(&[&FRAME_POINTERS]);
        record_each(&Workload::new("chain.cpp").compiler(compiler), &builds, |folded| {
            // gcc calls the landing pad a clone of its function.
            let mut line = folded.heaviest().clone();
            line.frames
                .iter_mut()
                .for_each(|name| name.truncate(name.find(['(', ' ']).unwrap_or(name.len())));
            assert_chain(&line, "_start;*;main;app::outer;app::Middle::~Middle;app::inner;*");
        });
    }
}

#[test]
fn rustc_builds_have_their_exact_chains() {
    let linkers = LINKERS.map(|linker| format!("-Clink-arg={linker}"));
    let builds = combinations(&[
        &["-Cforce-frame-pointers=no", "-Cforce-frame-pointers=yes"],
        &linkers.each_ref().map(String::as_str),
        &["-Crelocation-model=pie", "-Crelocation-model=static"],
    ]);
    record_each(&Workload::new("chain.rs"), &builds, |folded| {
        let own = "chain::main;chain::outer;chain::middle;chain::inner";
        assert_chain(folded.heaviest(), &format!("_start;*;main;*;{own};*"));
    });
}

#[test]
fn go_builds_have_their_exact_chains() {
    let external =
        LINKERS.map(|linker| format!("-ldflags=-linkmode=external\t-extldflags={linker}"));
    let mut linkers = vec!["-ldflags=-linkmode=internal", "-ldflags=-linkmode=internal\t-s\t-w"];
    linkers.extend(external.iter().map(String::as_str));
    let builds = combinations(&[&linkers, &["-buildmode=exe", "-buildmode=pie"]]);
    record_each(&Workload::new("chain.go"), &builds, |folded| {
        let own = "main.main;main.outer;main.middle;main.inner";
        assert_chain(
            folded.under("main.inner").heaviest(),
            &format!("*;runtime.main;{own};syscall.Nanosleep;*"),
        );
        // The runtime's monitor thread sleeps in a leaf without a frame.
        assert_chain(folded.under("runtime.sysmon").heaviest(), "*;runtime.sysmon;*");
    });
}

/// The return addresses of each thread, innermost first, from lines of `eu-stack`.
fn addresses_by_eu_stack(pid: u32) -> Vec<Vec<u64>> {
    let mut command = Command::new("eu-stack");
    let output =
        stdout_of(command.args(["-q", "-p", &pid.to_string()]).env_remove("DEBUGINFOD_URLS"));
    let address = |line: &str| u64::from_str_radix(line.split_once("0x")?.1.trim(), 16).ok();
    let threads = output.split("TID ").skip(1);
    threads.map(|thread| thread.lines().filter_map(address).collect()).collect()
}

/// The user addresses of every sample that perf finds in a file.
fn addresses_by_perf(file: &std::path::Path) -> Vec<Vec<u64>> {
    let script = crate::support::peers::Perf::Old.read("script", file, &["-D"]);
    let address =
        |line: &str| u64::from_str_radix(line.strip_prefix("..... ")?.split_once(": ")?.1, 16).ok();
    let chains = script.split("... FP chain").skip(1);
    chains
        .map(|chain| {
            chain.lines().filter_map(address).filter(|address| address >> 63 == 0).collect()
        })
        .collect()
}

#[test]
fn threads_that_sleep_throughout_have_the_addresses_that_eu_stack_finds() {
    let mut python = Command::new("/usr/bin/python3");
    python.args([
        "-uc",
        "import threading, time\n\
        threading.Thread(target=time.sleep, args=[3600]).start()\n\
        print('ready'); threading.Event().wait()",
    ]);
    let mut chain = Command::new(shipped("chain.c").build());
    for command in [chain.arg("forever"), &mut python] {
        let process = Process::spawn(command);
        process.await_stdout("ready");
        wait_until("both threads sleep", || {
            let tasks = std::fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
            let places = tasks
                .map(|task| std::fs::read_to_string(task.unwrap().path().join("wchan")).unwrap());
            let places = Vec::from_iter(places);
            places.iter().all(|place| place != "0")
                && places.iter().any(|place| place.contains("nanosleep"))
        });
        let recording = Recorder::attach(&process, &["-d", "200ms"]).finish();
        let (ours, theirs) =
            (addresses_by_perf(&recording.path), addresses_by_eu_stack(process.pid()));
        assert_eq!(theirs.len(), 2);
        for stack in theirs {
            assert!(stack.len() > 4 && ours.contains(&stack), "{stack:x?} is not in {ours:x?}");
        }
        assert_eq!(recording.folded().whole_share(), 1.0);
    }
}
