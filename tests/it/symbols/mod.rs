//! The names in real recordings.

mod debuginfod;
mod jit;

use crate::support::folded::Folded;
use crate::support::guest::{self, Guest, Kernel};
use crate::support::offcpud::{Recorder, Recording, binary, record};
use crate::support::peers::{Perf, hotspot_parser};
use crate::support::process::{Process, stdout_of, wrapped};
use crate::support::workload::Workload;
use crate::support::{repository, scratch, wait_until};
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

/// What `inlined.c` sleeps under, with and without its debug information.
const INLINED: &[&str] = &["main", "holder", "middle", "leaf", "usleep"];
const OUTLINED: &[&str] = &["main", "holder", "usleep"];

/// A directory in which `script` has run, after `inlined.c` was put there as `full`.
fn prepared(flags: &[&str], script: &str) -> TempDir {
    let directory = scratch();
    let built = Workload::new("inlined.c").flags(&["-g"]).flags(flags).build();
    copy_program(&built, &directory, "full");
    stdout_of(&mut shell(&directory, script));
    directory
}

/// Not in this process: a fork by another test would hold the copy open, and it could not run.
fn copy_program(program: &Path, directory: &TempDir, name: &str) {
    stdout_of(Command::new("cp").arg(program).arg(directory.path().join(name)));
}

fn shell(directory: impl AsRef<Path>, script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(directory);
    shell
}

/// The same, as pid 1 of its own PID and mount namespaces.
fn container(directory: impl AsRef<Path>, script: &str) -> Command {
    wrapped(&["unshare", "--pid", "--fork", "--mount-proc"], &shell(directory, script))
}

fn ready(command: &mut Command) -> Process {
    let process = Process::spawn(command);
    process.await_stdout("ready");
    process
}

/// Records one sleep of a workload that is ready.
fn record_a_sleep(target: Process) -> Recording {
    record_sleeps([target])
}

fn record_sleeps<const N: usize>(mut targets: [Process; N]) -> Recording {
    let pids = targets.each_ref().map(|target| target.pid().to_string());
    let recorder = Recorder::start(&["-p", &pids.join(",")]);
    for target in &mut targets {
        target.go();
        target.await_stdout("slept");
    }
    recorder.stop()
}

/// The user frames of the longest timed sleep, outermost first.
#[track_caller]
fn sleep_in(folded: &Folded) -> Vec<String> {
    let sleeps = folded.under("hrtimer_nanosleep_[k]");
    assert!(!sleeps.lines.is_empty(), "no sleep in:\n{folded}");
    sleeps.heaviest().user().into_iter().map(str::to_owned).collect()
}

#[track_caller]
fn assert_sleeps_under(folded: &Folded, chain: &[impl AsRef<str>]) {
    let chain: Vec<_> = chain.iter().map(AsRef::as_ref).collect();
    let frames = sleep_in(folded);
    assert!(frames.windows(chain.len()).any(|part| part == chain), "no {chain:?} in {frames:?}");
}

fn with_lines(recording: &Recording) -> Folded {
    Folded::parse(&recording.report(&["--format", "folded", "--lines"]))
}

/// How `--lines` shows the line of a workload that has the comment `// in FUNCTION`.
fn place(source: &str, function: &str) -> String {
    let text = fs::read_to_string(repository("tests/workloads").join(source)).unwrap();
    let comment = format!("// in {}", function.trim_start_matches("main."));
    let line = 1 + text.lines().position(|line| line.ends_with(&comment)).unwrap();
    format!("{function} ({source}:{line})")
}

#[test]
fn every_linkers_output_is_named_alike_by_offcpud_perf_and_hotspot() {
    let directory = scratch();
    let mut names = Vec::new();
    for linker in ["bfd", "gold", "lld", "mold"] {
        for (suffix, flags) in [("pie", ["-fPIE", "-pie"]), ("fixed", ["-fno-PIE", "-no-pie"])] {
            // Names of their own tell the binaries apart in hotspot's output.
            let name = format!("{linker}_{suffix}");
            let own = [
                format!("-fuse-ld={linker}"),
                format!("-Douter=outer_{name}"),
                format!("-Dinner=inner_{name}"),
            ];
            let workload =
                Workload::new("sleeper.c").flags(&flags).flags(&own.each_ref().map(String::as_str));
            copy_program(&workload.build(), &directory, &name);
            names.push(name);
        }
    }
    let recording = record(&[], &shell(&directory, "for program in *; do ./$program 1 20; done"));
    let (folded, hotspot) = (recording.folded(), stdout_of(&mut hotspot_parser(&recording.path)));
    let scripts = Perf::BOTH.map(|perf| perf.read("script", &recording.path, &["-F", "ip,sym"]));
    for name in names {
        let (outer, inner) = (format!("outer_{name}"), format!("inner_{name}"));
        assert_sleeps_under(&folded.thread(&name), &["main", &outer, &inner]);
        assert!(hotspot.contains(&outer) && hotspot.contains(&inner), "hotspot misnames {name}");
        for script in &scripts {
            let frames: Vec<_> =
                script.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
            assert!(
                frames.windows(3).any(|part| part == [&inner, &outer, "main"]),
                "{name}:\n{script}"
            );
        }
    }
}

#[test]
fn cpp_and_rust_are_demangled() {
    let folded = |workload: Workload| record(&[], &Command::new(workload.build())).folded();
    assert_sleeps_under(
        &folded(Workload::new("mangled.cpp")),
        &["main", "shop::Queue<long>::take"],
    );
    for flags in [&[][..], &["-Csymbol-mangling-version=v0"]] {
        let rust = folded(Workload::new("mangled.rs").flags(flags));
        assert_sleeps_under(&rust, &["mangled::main", "mangled::shop::take"]);
    }
}

#[test]
fn inlined_functions_are_frames_with_lines() {
    let directory = prepared(&[], "");
    let recording = record(&[], &shell(&directory, "exec ./full once"));
    assert_sleeps_under(&recording.folded(), INLINED);
    assert_sleeps_under(
        &with_lines(&recording),
        &["holder", "middle", "leaf"].map(|name| place("inlined.c", name)),
    );
}

#[test]
fn dwarf_beyond_its_memory_costs_only_inlined_functions_and_says_so() {
    let directory = prepared(&[], "");
    let recording = record(&["--dwarf-memory", "0"], &shell(&directory, "exec ./full once"));
    assert_sleeps_under(&recording.folded(), OUTLINED);
    assert!(recording.stderr.contains("--dwarf-memory"));
}

#[test]
fn a_stripped_go_binary_has_names_and_lines() {
    let stripped = Workload::new("inlined.go").flags(&["-ldflags=-s -w"]).build();
    let recording = record(&[], &Command::new(stripped));
    let chain = ["main.main", "main.holder", "main.middle", "main.leaf", "syscall.Nanosleep"];
    assert_sleeps_under(&recording.folded().under("main.main"), &chain);
    let lines = with_lines(&recording);
    assert!(!lines.under(&place("inlined.go", "main.leaf")).lines.is_empty(), "{lines}");
}

#[test]
fn a_function_without_a_symbol_reads_as_file_and_offset() {
    // Its neighbours are exported. Without PIE, its offset is not its address.
    let directory = prepared(&["-rdynamic", "-fno-PIE", "-no-pie"], "strip -o shipped full");
    let script =
        "objdump --no-show-raw-insn --disassemble=holder full | grep -A1 '<usleep' | tail -1";
    let after_call = stdout_of(&mut shell(&directory, script));
    let address = u64::from_str_radix(after_call.split(':').next().unwrap().trim(), 16).unwrap();
    let recording = record(&[], &shell(&directory, "exec ./shipped once"));
    let unnamed = format!("shipped+{:#x}", address - 0x40_0000);
    assert_sleeps_under(&recording.folded(), &["main", &unnamed, "usleep"]);
}

#[test]
fn a_running_binary_keeps_its_names_whatever_takes_its_place() {
    let other = Workload::new("sleeper.c").build();
    for build_id in ["-Wl,--build-id=sha1", "-Wl,--build-id=none"] {
        let directory = prepared(
            &[build_id],
            "for name in deleted replaced fifo link device; do cp full $name; done",
        );
        let target = Process::spawn(&mut shell(
            &directory,
            "exec 3<&0; for name in deleted replaced fifo link device; do ./$name <&3 & done; wait",
        ));
        wait_until("all are ready", || target.stdout().matches("ready").count() == 5);
        let swap = format!(
            "rm deleted replaced fifo link device; cp {other} replaced; mkfifo fifo
             ln -s {other} link; ln -s /dev/zero device",
            other = other.display()
        );
        stdout_of(&mut shell(&directory, &swap));
        let recorder = Recorder::attach(&target, &["-d", "100ms"]);
        let folded = recorder.finish().folded();
        for name in ["deleted", "replaced", "fifo", "link", "device"] {
            assert!(folded.thread(name).heaviest().has("await_go"), "{name}:\n{folded}");
        }
    }
}

#[test]
fn a_path_in_a_container_is_not_taken_for_the_hosts() {
    for build_id in ["-Wl,--build-id=sha1", "-Wl,--build-id=none"] {
        let other = Workload::new("sleeper.c").flags(&[build_id]).build();
        let directory =
            prepared(&[build_id], &format!("mkdir bin && cp {} bin/app", other.display()));
        // One is running at the start. The other comes and goes during the recording.
        for run in
            ["exec bin/app", "echo ready; read _; bin/app once >/dev/null; echo slept; read _"]
        {
            let script = format!("mount -t tmpfs tmpfs bin; cp full bin/app; {run}");
            let recording = record_a_sleep(ready(&mut container(&directory, &script)));
            assert_sleeps_under(&recording.folded(), INLINED);
        }
    }
}

#[test]
fn a_debug_file_is_found_by_build_id_inside_a_container() {
    let directory = prepared(&[], "strip -o shipped full");
    let script = r"id=$(readelf -n full | sed -n 's|.*Build ID: \(..\)|\1/|p')
        mount -t tmpfs tmpfs /usr/lib/debug
        mkdir -p /usr/lib/debug/.build-id/${id%/*}
        objcopy --only-keep-debug full /usr/lib/debug/.build-id/$id.debug
        exec ./shipped";
    let recording = record_a_sleep(ready(&mut container(&directory, script)));
    assert_sleeps_under(&recording.folded(), INLINED);
}

#[test]
fn a_damaged_binary_costs_only_its_own_process_its_names() {
    let directory = prepared(&[], "mkdir bin && cp full bin/app");
    // The loader ignores section headers. Path and build id are those of the sound binary.
    let mut damaged = fs::read(directory.path().join("full")).unwrap();
    let section_headers = u64::from_le_bytes(damaged[40..48].try_into().unwrap());
    damaged[section_headers as usize..].fill(0xee);

    fs::write(directory.path().join("damaged"), damaged).unwrap();
    let script = "install damaged copy; mount --bind copy bin/app; exec bin/app";
    let targets =
        [ready(&mut container(&directory, script)), ready(&mut shell(&directory, "exec bin/app"))];
    let folded = record_sleeps(targets).folded();
    assert_sleeps_under(&folded.under("main"), INLINED);
    let nameless = sleep_in(&folded.filter(|line| !line.has("main")));
    let caller = nameless.iter().take_while(|frame| *frame != "usleep").last().unwrap();
    assert!(caller.starts_with("app+0x"), "{nameless:?}");
}

#[test]
fn a_recording_has_the_same_names_without_root_and_without_the_binaries() {
    let directory = prepared(&[], "strip --strip-debug -o plain full");
    let recording = record(&[], &shell(&directory, "./full once; ./plain once"));
    let before = with_lines(&recording).to_string();
    let script = r#"rm full plain; cp "$0" offcpud; install -m 644 "$1" offcpu.data
        mount -t tmpfs tmpfs /usr/lib/debug; mount -t tmpfs tmpfs /proc
        exec setpriv --reuid=65534 --regid=65534 --clear-groups ./offcpud report --format folded --lines"#;
    let mut elsewhere = wrapped(&["unshare", "--mount"], &shell(&directory, script));
    assert_eq!(stdout_of(elsewhere.arg(binary()).arg(&recording.path)), before);
    assert_sleeps_under(&recording.folded().thread("full"), INLINED);
    assert_sleeps_under(&recording.folded().thread("plain"), OUTLINED);
}

#[test]
fn kernel_modules_are_named_even_when_loaded_during_the_recording() {
    if !guest::is_inside() {
        let guest = Guest::new(Kernel::chosen()).modules(&["evdev", "rfkill"]);
        return guest.pass_tests(&["kernel_modules_are_named"]);
    }
    let script = "rmmod rfkill; timeout 3 cat /dev/input/event0 || true
        insmod /modules/*rfkill.ko; timeout 1 cat /dev/rfkill || true";
    let folded = record(&["--drain-interval", "200ms"], &shell("/", script)).folded();
    for function in ["evdev_read_[k]", "rfkill_fop_read_[k]"] {
        assert!(!folded.under(function).lines.is_empty(), "no {function} in:\n{folded}");
    }
}
