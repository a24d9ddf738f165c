//! What the kernel's verifier makes of the BPF programs.

use crate::support::guest::{Guest, Kernel};
use crate::support::offcpud::{Recorder, binary};
use crate::support::process::stdout_of;
use crate::support::{repository, scratch};
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::process::Command;

/// The most instructions that the verifier visits in one program.
const LIMIT: u64 = 1_000_000;

fn runtimes() -> usize {
    let files = fs::read_dir(repository("src/bpf/runtimes")).unwrap().flatten();
    files.filter(|file| file.file_name().to_string_lossy().ends_with(".bpf.c")).count()
}

/// Each program's counts: one for each object that has it, the largest first.
fn verified_instructions(suite: &str) -> BTreeMap<String, Vec<u64>> {
    // Each walker takes seconds here, so they are loaded only with the hook that costs them most.
    let script = r#"export OFFCPUD_LOG=offcpud=trace
    for hook in interrupt switch-out; do
        echo "hook $hook"
        "$OFFCPUD_BIN" record --hook $hook -o /tmp/$hook.data -- true 2>&1 || exit
    done
    echo "hook kprobe"
    "$OFFCPUD_BIN" check --hook kprobe 2>&1"#;
    let console = Guest::new(Kernel::of(suite)).run(script);
    assert!(!console.contains("rejects"), "{console}");
    let mut all = BTreeMap::new();
    for run in console.split("\nhook ") {
        let mut programs: BTreeMap<_, Vec<u64>> = BTreeMap::new();
        for line in run.lines().filter_map(|line| Some(line.split_once("verified ")?.1)) {
            let (count, program) = line.split_once(" instructions of ").unwrap();
            programs.entry(program.to_owned()).or_default().push(count.parse().unwrap());
        }
        all.append(&mut programs);
    }
    all.values_mut().for_each(|counts| counts.sort_by(|a, b| b.cmp(a)));
    all
}

fn assert_half_of_the_limit_is_left(suite: &str, release: &str) {
    let programs = verified_instructions(suite);
    let row = |(program, counts)| format!("{release:>6} {program:<20} {counts:?}\n");
    // Past the test harness, which hides what a passing test prints.
    let table: String = programs.iter().map(row).collect();
    std::io::stderr().write_all(format!("\nVerified instructions:\n{table}").as_bytes()).unwrap();
    assert_eq!(programs["capture_waker"].len(), 1 + runtimes());
    assert!(programs.len() > 15 && programs.values().all(|counts| counts[0] <= LIMIT / 2));
}

#[test]
fn all_programs_leave_half_of_the_verifiers_limit_on_linux_5_10() {
    assert_half_of_the_limit_is_left("bullseye", "5.10");
}

#[test]
fn all_programs_leave_half_of_the_verifiers_limit_on_linux_6_1() {
    assert_half_of_the_limit_is_left("bookworm", "6.1");
}

/// Makes an instruction that no kernel knows of each `exit` in the object with this function.
fn spoil_object(program: &mut [u8], function: &[u8]) {
    const BPF_OBJECT: &[u8] = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x01\0\xf7\0";
    const EXIT: [u8; 8] = [0x95, 0, 0, 0, 0, 0, 0, 0];
    let starts = program.windows(BPF_OBJECT.len()).enumerate().filter(|it| it.1 == BPF_OBJECT);
    for start in starts.map(|(start, _)| start).collect::<Vec<_>>() {
        let section_headers = u64::from_le_bytes(*program[start + 40..].first_chunk().unwrap());
        let Some(object) = program[start..].get_mut(..section_headers as usize) else { continue };
        if object.windows(function.len()).any(|bytes| bytes == function) {
            let instructions = object.as_chunks_mut().0.iter_mut();
            instructions.filter(|it| **it == EXIT).for_each(|exit| exit[0] = 0xff);
        }
    }
}

#[test]
fn a_walker_that_the_kernel_rejects_costs_only_its_own_frames_and_one_note() {
    let (directory, mut program) = (scratch(), fs::read(binary()).unwrap());
    spoil_object(&mut program, b"search_interpreter");
    let [bytes, spoiled] = ["bytes", "offcpud"].map(|name| directory.path().join(name));
    fs::write(&bytes, program).unwrap();
    // A file that this process has written could still be open in a child that another test forks.
    stdout_of(Command::new("install").args([&bytes, &spoiled]));

    let recording = Recorder::launch(|record| {
        let mut command = Command::new(&spoiled);
        let naps = "import time\nfor _ in range(10): time.sleep(0.03)";
        command.args(record.get_args()).args(["--", "/usr/bin/python3", "-c", naps]);
        command
    })
    .finish();
    assert_eq!(recording.stderr.matches("rejects the walker for Python").count(), 1);
    let folded = recording.folded();
    let naps = folded.under("_start").under("clock_nanosleep");
    assert!(naps.total().as_millis() >= 290, "{folded}");
    assert!(!folded.to_string().contains("<module>"), "{folded}");
    assert!(!stdout_of(Command::new(&spoiled).arg("check")).contains("Python"));
}
