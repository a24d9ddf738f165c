//! Names from perf maps.

use super::{assert_sleeps_under, container, ready, record_a_sleep, shell};
use crate::support::folded::Folded;
use crate::support::guest::{self, Guest, Kernel};
use crate::support::java::{child_of, spoil_vm_structs};
use crate::support::offcpud::{Recorder, offcpud};
use crate::support::process::{run, stdout_of};
use crate::support::workload::{Workload, workload};
use crate::support::{repository, scratch, wait_until};

/// Gives a container a `/tmp` of its own. Its working directory stays within reach.
const OWN_TMP: &str = "mount -t tmpfs tmpfs /tmp";

/// Waits until a drain has put a stack with this frame into the file.
fn await_written(recorder: &Recorder, frame: &str) {
    wait_until(&format!("{frame} is in the file"), || {
        run(offcpud(&["report", "--format", "folded"]).arg(&recorder.path)).stdout.contains(frame)
    });
}

/// Records `generated.c` as pid 1 of a container. Each script runs in that container's `/tmp`,
/// with the code's address and size in `$CODE`, and is followed by a sleep and a drain.
fn record_generated(scripts: &[&str]) -> Folded {
    let program = Workload::new("generated.c").build();
    let mut target =
        ready(&mut container(program.parent().unwrap(), &format!("{OWN_TMP}; exec ./generated")));
    let code = target.await_stdout("ready").replace("ready ", "");
    let tmp = format!("/proc/{}/root/tmp", target.pid());
    let recorder = Recorder::attach(&target, &["--drain-interval", "100ms"]);
    for (done, script) in scripts.iter().enumerate() {
        stdout_of(shell(&tmp, script).env("CODE", &code));
        target.go();
        wait_until("it has slept", || target.stdout().matches("slept").count() > done);
        await_written(&recorder, ";nap;");
    }
    recorder.stop().folded()
}

#[test]
fn a_map_that_appears_and_grows_in_a_container_names_earlier_waits_too() {
    let folded = record_generated(&[
        "",
        "echo 1000 10 other > perf-1.map",
        "echo $CODE 'made <here>' >> perf-1.map",
    ]);
    assert_sleeps_under(&folded, &["main", "made <here>", "nap"]);
    assert!(folded.under("[anon]").lines.is_empty(), "{folded}");
}

#[test]
fn a_map_that_cannot_be_believed_costs_only_its_names() {
    let folded = record_generated(&[
        "mkfifo perf-1.map",
        "rm perf-1.map; echo $CODE linked > real; ln -s real perf-1.map",
        "rm perf-1.map; echo $CODE foreign > new; chown 65534 new; mv new perf-1.map",
        "echo $CODE stale > new; touch -d yesterday new; mv new perf-1.map",
        "head -c 1000000 /bin/bash > perf-1.map; truncate -s 1T perf-1.map",
    ]);
    let sleeps = folded.under("nap");
    assert_sleeps_under(&sleeps, &["main", "[anon]", "nap"]);
    assert_eq!(sleeps.under("[anon]").total(), sleeps.total(), "{sleeps}");
}

#[test]
fn a_dead_mount_in_a_maps_place_costs_only_its_names() {
    if !guest::is_inside() {
        let guest = Guest::new(Kernel::chosen()).modules(&["fuse"]).workloads(&["generated"]);
        return guest.pass_tests(&["a_dead_mount_in_a_maps_place"]);
    }
    // Nothing ever answers this file system's requests.
    let script = "exec 3<>/dev/fuse
        mount -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead /tmp; exec $0";
    let program = workload("generated");
    let recording = record_a_sleep(ready(container("/", script).arg(program.get_program())));
    assert_sleeps_under(&recording.folded(), &["main", "[anon]", "nap"]);
    assert!(recording.stderr.contains("perf map hung"));
}

#[test]
fn node_has_its_script_functions() {
    let flags = "--perf-basic-prof --interpreted-frames-native-stack";
    let script = format!("{OWN_TMP}; cp dozer.js /tmp; cd /tmp; exec node {flags} dozer.js");
    let folded =
        record_a_sleep(ready(&mut container(repository("tests/workloads"), &script))).folded();
    let dozes =
        folded.filter(|line| line.frames.iter().any(|frame| frame.contains("dozeInScript")));
    assert!(dozes.total().as_millis() >= 250, "{folded}");
}

#[test]
fn a_jvm_that_cannot_be_followed_has_its_methods_from_a_map_written_at_exit() {
    let directory = scratch();
    stdout_of(shell(&directory, "javac -d . $0").arg(repository("tests/workloads/Dozer.java")));
    let flags = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit \
                 -Xcomp -XX:CompileCommand=compileonly,Dozer::* -XX:-Inline";
    // Java wants a class path that it can still name.
    let script = format!("{OWN_TMP}; cp Dozer.class /tmp; cd /tmp; exec java {flags} Dozer");
    let mut java = ready(&mut container(&directory, &script));
    spoil_vm_structs(child_of(&java), &[0; 8]);
    let recorder = Recorder::attach(&java, &["--drain-interval", "100ms"]);
    await_written(&recorder, "JVM_Sleep");
    java.go();
    let sleeps = recorder.finish().folded().under("JVM_Sleep");
    let named =
        sleeps.filter(|line| line.frames.iter().any(|frame| frame.contains("Dozer.dozeInJava")));
    assert!(!named.lines.is_empty() && named.total() == sleeps.total(), "{sleeps}");
}
