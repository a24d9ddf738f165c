//! Stacks and thread names, against `jstack`.

use super::{is_whole_and_named, methods, ready, watch};
use crate::support::folded::Folded;
use crate::support::guest::{Guest, Kernel};
use crate::support::java::{Jdk, child_of, classes, spoil_vm_structs};
use crate::support::offcpud::{Recorder, Recording, record};
use crate::support::peers::Perf;
use crate::support::process::{Process, in_pid_namespace, stdout_of};
use crate::support::workload::Workload;
use crate::support::{repository, scratch, wait_until};
use regex::Regex;
use rustix::process::Signal;
use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

/// Each thread's frames in our form, outermost first.
type Dump = BTreeMap<String, Vec<String>>;

/// `None` if a thread of the scene was caught between two waits.
fn jstack(jdk: &Jdk, pid: u32) -> Option<Dump> {
    // The address of a hidden class, and the module.
    let frame = Regex::new(r"^\tat (.*?)(?:/\w+)?(\.[^.]+)\((?:.*/)?(.*)\)$").unwrap();
    let ours = |line| {
        let [class, method, place] = frame.captures(line)?.extract().1;
        let place = if place.contains(':') { format!(" ({place})") } else { String::new() };
        Some(format!("{class}{method}{place}"))
    };
    // Java 8's breaks a character that lies across two of its reads.
    let text = stdout_of(jdk.tool("jstack").arg(pid.to_string())).replace("\u{fffd}\u{fffd}", "λ");
    let mut dump = Dump::new();
    for thread in text.split("\n\n") {
        let Some(name) = thread.strip_prefix('"').and_then(|it| it.split('"').next()) else {
            continue;
        };
        let frames: Vec<_> = thread.lines().rev().filter_map(ours).collect();
        let waits = ["WAITING", "BLOCKED"].iter().any(|state| thread.contains(state));
        if name.starts_with("scene-") && !waits {
            return None;
        }
        dump.extend((!frames.is_empty()).then(|| (name.to_owned(), frames)));
    }
    Some(dump)
}

fn dump_at_rest(jdk: &Jdk, pid: u32) -> Dump {
    let mut dump = None;
    wait_until("jstack finds all threads waiting", || {
        dump = jstack(jdk, pid);
        dump.is_some()
    });
    dump.unwrap()
}

/// Five of the scene's threads wake every `millis`, and the kernel takes their stacks. Those of the
/// others are read from outside.
fn assert_stacks_are_jstacks(jdk: &Jdk, java: &Process, pid: u32) -> Recording {
    let (dump, recording) =
        (dump_at_rest(jdk, pid), Recorder::attach(java, &["-d", "1s"]).finish());
    assert_eq!(dump.keys().filter(|name| name.starts_with("scene-")).count(), 7, "{dump:#?}");
    let folded = recording.folded();
    for (name, frames) in &dump {
        // What ends before offcpud has read the JVM's tables has no Java frames.
        let stacks = folded.thread(name).filter(|line| !line.has("[anon]"));
        let equal = stacks.filter(|line| is_whole_and_named(line) && methods(line) == *frames);
        let is_most = equal.total() > stacks.total().mul_f64(0.9).max(Duration::from_millis(300));
        assert!(is_most, "Java {}, {name}: {frames:#?}\n{}", jdk.version, folded.thread(name));
    }

    // Native frames lie where the JVM has called Java, and Java the JVM.
    let initializer = folded.thread("scene-in-an-initializer");
    let frames = initializer.heaviest().user();
    let at = frames.iter().position(|frame| frame.contains("<clinit>")).unwrap();
    assert_eq!(frames[at - 1], "JavaCalls::call_helper");
    assert!(frames[..at].contains(&"InterpreterRuntime::_new"), "{frames:#?}");
    assert_eq!(frames.iter().filter(|&&frame| frame == "JavaCalls::call_helper").count(), 2);
    recording
}

fn assert_stacks_under(jdk: &Jdk, flags: &str, millis: u32) -> Recording {
    // Methods are compiled by the time that the scene is ready.
    let java = ready(&mut jdk.command(&format!("-Xbatch {flags} Scenes stacks {millis}")));
    assert_stacks_are_jstacks(jdk, &java, java.pid())
}

const FOR_EVER: u32 = 3_600_000;

fn assert_stacks_under_two_collectors(jdk: &Jdk) -> Recording {
    let wide = match jdk.version {
        25.. => "-XX:+UseCompactObjectHeaders",
        _ => "-XX:-UseCompressedClassPointers",
    };
    let other = format!("-XX:+UseParallelGC -XX:-UseCompressedOops {wide}");
    if std::env::var_os("OFFCPUD_JDKS").is_some() {
        assert_stacks_under(jdk, "-XX:+UseG1GC", FOR_EVER);
        assert_stacks_under(jdk, &other, 20);
        assert_stacks_under(jdk, "-XX:+UseSerialGC -XX:TieredStopAtLevel=1", 20);
    }
    assert_stacks_under(jdk, &other, FOR_EVER);
    assert_stacks_under(jdk, "-XX:+UseG1GC", 20)
}

#[test]
fn threads_of_debians_jdk_have_the_names_and_frames_that_jstack_shows() {
    let recording = assert_stacks_under_two_collectors(&Jdk::debian());
    let script = Perf::BOTH[0].read("script", &recording.path, &["-F", "comm,ip,sym"]);
    assert!(script.contains("JavaCalls::call_helper"), "{script}");
    // The kernel's name for a thread still finds it.
    let cut =
        Folded::parse(&recording.report(&["--format", "folded", "--comm", "scene-in-inline"]));
    assert_eq!(cut.heaviest().comm, "scene-in-inlined-methods");
}

#[test]
fn frames_come_back_after_the_pages_of_the_jvms_files_were_evicted() {
    let (jdk, library) = (Jdk::debian(), Workload::new("forgetful.c").flags(&["-shared", "-fPIC"]));
    let java = ready(jdk.command("-Xbatch Scenes stacks 20").env("LD_PRELOAD", library.build()));
    let dump = dump_at_rest(&jdk, java.pid());
    // A drain would read the sleepers from outside, and so bring the pages in.
    let recorder = Recorder::attach(&java, &["--drain-interval", "60s"]);
    java.signal(Signal::USR1);
    java.await_stdout("forgot");
    std::thread::sleep(Duration::from_secs(4));
    let folded = recorder.stop().folded();
    for (name, frames) in dump.iter().filter(|(name, _)| name.starts_with("scene-")) {
        let stacks = folded.thread(name);
        let whole = stacks.filter(is_whole_and_named);
        let equal = whole.filter(|line| methods(line) == *frames).total();
        let is_right = equal > whole.total().mul_f64(0.9) && equal > stacks.total() / 2;
        assert!(is_right, "{frames:#?}\n{stacks}");
    }
}

#[test]
fn conda_threads_of_other_versions_have_the_names_and_frames_that_jstack_shows() {
    for jdk in Jdk::conda() {
        assert_stacks_under_two_collectors(&jdk);
    }
}

#[test]
fn a_jvm_in_a_pid_namespace_of_its_own_is_followed_too() {
    let jdk = Jdk::debian();
    let java = ready(&mut in_pid_namespace(&jdk.command("-Xbatch Scenes stacks 20")));
    let owners = assert_stacks_are_jstacks(&jdk, &java, child_of(&java)).report(&[]);
    assert!(owners.contains("scene-holding-both-locks"), "{owners}");
}

#[test]
fn under_zgc_threads_have_their_frames_and_the_kernels_names() {
    let folded = watch(&Jdk::debian(), "-XX:+UseZGC Scenes stacks 20", &["-d", "1s"]).folded();
    let inlined = folded.thread("scene-in-inline");
    assert!(methods(inlined.heaviest()).iter().any(|it| it.starts_with("Scenes.inner (")));
}

fn assert_running_threads_have_their_frames(jdk: &Jdk, flags: &str) {
    let line = format!("{flags} Scenes running");
    let recording = watch(jdk, &line, &["-d", "1s", "--cpu-hz", "999"]);
    let folded = Folded::parse(&recording.report(&["--format", "folded", "--on-cpu"]));
    let samples = folded.thread("calculator").filter(|line| !line.has("[anon]"));
    let right = samples.filter(|line| {
        let names: Vec<_> = methods(line).iter().map(|it| it.split(' ').next().unwrap()).collect();
        let is_call = |name: &&str| *name == "Scenes.fibonacci";
        let caller = names.iter().position(is_call).and_then(|first| names[..first].last());
        is_whole_and_named(line)
            && names.first() == Some(&"java.lang.Thread.run")
            && caller.is_none_or(|name| name.starts_with("Scenes.lambda$running"))
            && names.into_iter().filter(is_call).count() <= 25
    });
    let share = right.total().div_duration_f64(samples.total());
    println!("{share:.4} of {:?} is right", samples.total());
    assert!(share > 0.95, "{}", samples.filter(|line| !is_whole_and_named(line)));
    let calculating = right.filter(|line| line.frames.iter().any(|it| it.contains("fibonacci")));
    assert!(calculating.total() > right.total() / 2, "{right}");
}

#[test]
fn a_running_thread_has_its_frames_at_any_instruction() {
    for flags in ["-Xbatch", "-XX:TieredStopAtLevel=1", "-Xint"] {
        assert_running_threads_have_their_frames(&Jdk::debian(), flags);
    }
}

#[test]
fn conda_a_running_thread_has_its_frames_in_other_versions() {
    for jdk in Jdk::conda() {
        assert_running_threads_have_their_frames(&jdk, "-Xbatch");
    }
}

fn assert_each_plugin_has_its_own_name(jdk: &Jdk, flags: &str) -> String {
    const PLUGINS: usize = 40;
    let line = format!("-XX:+UseSerialGC -XX:CompileCommand=quiet {flags} Plugins {PLUGINS}");
    let mut java = ready(&mut jdk.command(&line));
    let recorder = Recorder::attach(&java, &["--drain-interval", "100ms"]);
    wait_until("there are Java frames", || recorder.folded_so_far().contains("Plugins.main"));
    java.go();
    let folded = recorder.finish().folded();
    let dozes = folded.filter(|line| line.frames.iter().any(|it| it.starts_with("Plugins.doze")));
    for number in 1..=PLUGINS {
        let own = dozes.under(&format!("Plugins$Plugin{number:03}.run (Plugins.java:16)"));
        assert!(own.total().as_millis() >= 9, "Java {}, {number}:\n{dozes}", jdk.version);
    }
    java.finish().succeeded().stdout
}

fn assert_reused_addresses_get_new_names(jdk: &Jdk) {
    let flags = "-Xbatch -XX:CompileCommand=compileonly,Plugins$Plugin*::run \
                 -XX:ReservedCodeCacheSize=8m -XX:SweeperThreshold=0.001";
    let output = assert_each_plugin_has_its_own_name(jdk, flags);
    let addresses: Vec<_> = output.lines().filter(|line| line.starts_with("code ")).collect();
    let distinct = addresses.iter().collect::<BTreeSet<_>>().len();
    println!("{} methods lay at {distinct} addresses", addresses.len());
    assert!(distinct < addresses.len() / 2, "few addresses were used again:\n{output}");
}

#[test]
fn a_frame_is_never_named_after_a_method_that_stood_there_before() {
    assert_reused_addresses_get_new_names(&Jdk::debian());
    assert_each_plugin_has_its_own_name(&Jdk::debian(), "-Xint");
}

#[test]
fn conda_reused_addresses_get_new_names_in_the_newest_version() {
    Jdk::conda()
        .iter()
        .filter(|it| it.version >= 21)
        .for_each(assert_reused_addresses_get_new_names);
}

#[test]
fn conda_a_virtual_thread_that_pins_its_carrier_shows_its_own_frames() {
    for jdk in Jdk::conda().iter().filter(|jdk| jdk.version >= 21) {
        let recording = watch(jdk, "Scenes pinned", &["-d", "1s"]);
        let carrier = recording.folded().thread("ForkJoinPool-1-worker-1");
        let frames = methods(carrier.heaviest());
        let at = |start| frames.iter().position(|frame| frame.starts_with(start)).unwrap();
        let order =
            ["java.util.concurrent.ForkJoinWorkerThread.run", "java.lang.VirtualThread.run ("];
        assert!(at(order[0]) < at(order[1]) && at(order[1]) < at("Scenes$Initialized.<clinit>"));
        assert!(is_whole_and_named(carrier.heaviest()), "{carrier}");
        super::assert_first_finding(&recording, &["pins its carrier"]);
    }
}

#[test]
fn a_stack_of_too_many_frames_keeps_the_innermost_and_says_so() {
    let folded = watch(&Jdk::debian(), "-Xint Scenes deep", &["-d", "1s"]).folded().thread("deep");
    assert_eq!(folded.heaviest().frames[0], "[truncated]");
    assert_eq!(methods(folded.heaviest()).len(), 127);
    assert!(methods(folded.heaviest())[126].starts_with("java.lang.Thread.sleep"));
}

#[test]
fn a_jvm_that_is_recorded_from_its_start_has_its_frames() {
    let folded = record(&[], &Jdk::debian().command("Scenes brief")).folded();
    let sleeps = folded.under("JVM_Sleep").thread("main");
    assert!(
        methods(sleeps.heaviest()).iter().any(|it| it.starts_with("Scenes.brief (")),
        "{sleeps}"
    );
}

#[test]
fn a_corrupt_table_costs_only_its_own_process_its_names_with_one_note() {
    let [one, other, sound] = [(); 3].map(|()| ready(&mut Jdk::debian().command("Scenes deep")));
    [&one, &other].iter().for_each(|java| spoil_vm_structs(java.pid(), &[0xa5; 4096]));
    let pids = [&one, &other, &sound].map(|java| java.pid().to_string()).join(",");
    let recording = Recorder::start(&["-p", &pids, "-d", "1s"]).finish();
    assert_eq!(recording.stderr.matches("no Java frames").count(), 1, "{}", recording.stderr);
    let sleeps = recording.folded().under("JVM_Sleep");
    let named = sleeps.filter(|line| !methods(line).is_empty()).total().as_millis();
    assert!((300..=1000).contains(&named) && sleeps.total().as_millis() > 2500, "{sleeps}");
}

/// A stack that is read from outside has no waker.
#[test]
fn matrix_every_walker_of_java_and_python_runs_on_linux_6_1() {
    let (jdk, directory) = (Jdk::debian(), scratch());
    let image = directory.path().join("jdk");
    stdout_of(jdk.tool("jlink").args(["--add-modules", "java.base", "--output"]).arg(&image));
    let python = ["-c", "import encodings; print(encodings.__path__[0], end='')"];
    let encodings = stdout_of(Command::new("/usr/bin/python3").args(python));
    let guest = Guest::new(Kernel::of("bookworm"))
        .program(image.join("lib/server/libjvm.so"))
        .program(image.join("bin/java"))
        .file_at(&image, &image)
        .file_at(classes("Dozer"), "/classes")
        .program("/usr/bin/python3")
        .file_at(&encodings, &encodings);
    let script = std::fs::read_to_string(repository("tests/workloads/dozers.sh")).unwrap();
    let console = guest.run(&format!("PATH={}/bin:$PATH\n{script}", image.display()));
    for frames in
        ["Dozer.main (Dozer.java:11);Dozer.dozeInJava (Dozer.java:4)", "doze (<string>:2)"]
    {
        assert!(console.contains(frames), "{console}");
    }
}
