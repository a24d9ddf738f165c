//! Which threads are recorded, and under which ids and cgroups.

use super::{TOLERANCE, assert_lives_conserved, length, names, ready, time_of};
use crate::support::cgroup::Cgroup;
use crate::support::guest::is_inside;
use crate::support::offcpud::{Recorder, Recording, ThreadRow, record};
use crate::support::process::{Process, in_pid_namespace, stdout_of, wrapped};
use crate::support::workload::{Measured, workload};
use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

const CHILDREN: [&str; 4] = ["new-child", "new-grandchild", "old-child", "old-grandchild"];
const THREADS: [&str; 3] = ["family", "new-thread", "old-thread"];

fn set(names: &[&[&str]]) -> BTreeSet<String> {
    names.concat().into_iter().map(str::to_owned).collect()
}

/// Records a family while it grows, beside a bystander.
fn record_family(flags: impl Fn(&Process) -> Vec<String>) -> Recording {
    let (mut family, _bystander) = (ready("record/family", &[]), ready("record/crowd", &["1"]));
    let flags = flags(&family);
    let recorder = Recorder::start(&flags.iter().map(String::as_str).collect::<Vec<_>>());
    family.go();
    family.await_stdout("grown");
    recorder.stop()
}

fn old_thread(family: &Process) -> String {
    family.await_stdout("ready").replace("ready ", "")
}

#[test]
fn a_pid_includes_its_threads_and_descendants_old_and_new() {
    let recording = record_family(|family| vec![format!("--pid={}", family.pid())]);
    assert_eq!(names(&recording), set(&[&THREADS, &CHILDREN]));
}

#[test]
fn no_children_keeps_the_threads_and_leaves_out_the_descendants() {
    let recording =
        record_family(|family| vec![format!("--pid={}", family.pid()), "--no-children".into()]);
    assert_eq!(names(&recording), set(&[&THREADS]));
}

#[test]
fn a_tid_is_that_thread_alone() {
    let recording = record_family(|family| vec![format!("--tid={}", old_thread(family))]);
    assert_eq!(names(&recording), set(&[&["old-thread"]]));
}

#[test]
fn several_targets_add_up() {
    let (first, second) = (ready("record/crowd", &["1"]), ready("record/edges", &[]));
    let pids = format!("--pid={},{}", first.pid(), second.pid());
    let recording =
        record_family(|family| vec![pids.clone(), format!("--tid={}", old_thread(family))]);
    assert_eq!(names(&recording), set(&[&["crowd", "edges", "throughout", "woken", "old-thread"]]));
}

#[test]
fn a_command_is_recorded_from_its_exec_on_with_its_descendants() {
    let family = workload("record/family");
    assert_eq!(names(&record(&[], &family)).intersection(&set(&[&CHILDREN])).count(), 2);
    assert_eq!(names(&record(&["--no-children"], &family)), set(&[&["family", "old-thread"]]));
}

#[test]
fn without_a_target_it_records_its_pid_namespace_under_the_ids_there_and_not_itself() {
    let _outsider = ready("record/crowd", &["1"]);
    let sleeper = workload("sleeper");
    let recording = Recorder::launch(|mut record| {
        record.args(["--duration", "1s"]);
        let script = r#""$0" 1 600000 & echo $!; exec "$@""#;
        let shell = ["sh", "-c", script, sleeper.get_program().to_str().unwrap()];
        in_pid_namespace(&wrapped(&shell, &record))
    })
    .finish();
    let pid = recording.stdout.trim().parse().unwrap();
    let ids: BTreeSet<_> = recording.threads().iter().map(|row| (row.pid, row.tid)).collect();
    assert_eq!(ids, [(pid, pid)].into());
    assert!(recording.folded().heaviest().has("inner"));
}

#[test]
fn threads_that_exit_inside_a_pid_namespace_keep_their_ids_there() {
    let recording = Recorder::launch(|mut record| {
        record.arg("--").arg(workload("record/mix").get_program());
        in_pid_namespace(&record)
    })
    .finish();
    assert_lives_conserved(&recording, &recording.stdout, 6);
}

#[test]
fn a_target_in_a_deeper_pid_namespace_has_the_recorders_ids() {
    let unshare = Process::spawn(&mut in_pid_namespace(workload("record/crowd").arg("0")));
    unshare.await_stdout("ready");
    let children = format!("/proc/{0}/task/{0}/children", unshare.pid());
    let pid = std::fs::read_to_string(children).unwrap().trim().to_owned();
    let recording = Recorder::start(&["-p", &pid, "-d", "300ms"]).finish();
    let ids: Vec<_> = recording.threads().iter().map(|row| row.tid.to_string()).collect();
    assert_eq!(ids, [pid]);
}

#[test]
fn sibling_cgroups_and_a_nested_one_that_is_removed_stay_apart() {
    assert_cgroups_stay_apart(&Cgroup::v2());
}

/// Records `top` while processes run in three cgroups below it.
#[track_caller]
pub fn assert_cgroups_stay_apart(top: &Cgroup) {
    let (left, right) = (top.child("left"), top.child("right"));
    let _bystander = ready("record/crowd", &["1"]);
    let recorder = Recorder::start(&["-G", top.argument()]);
    let nested = left.child("nested");
    let measured = [&left, &right, &nested].map(|cgroup| {
        let stdout = stdout_of(&mut cgroup.enclose(workload("sleeper").args(["4", "50"])));
        (cgroup.path.clone(), Measured::labelled(&stdout, "sleeper"))
    });
    drop(nested);
    let recording = recorder.stop();

    let (cgroups, rows) = (recording.cgroups(), recording.threads());
    let paths: BTreeSet<_> = measured.iter().map(|(path, _)| path).collect();
    assert_eq!(cgroups.keys().collect::<BTreeSet<_>>(), paths);
    for (path, sleeper) in measured {
        assert!(
            cgroups[&path] >= sleeper.waited.mul_f64(1.0 - TOLERANCE / 100.0),
            "{cgroups:?} {sleeper:?}\n{}",
            recording.folded()
        );
        let difference = cgroups[&path].abs_diff(time_of(&rows, sleeper.tid));
        assert!(difference.as_micros() < 10, "{path} has another's time: {cgroups:?} {rows:?}");
    }
}

#[test]
fn a_cgroup_is_named_by_its_path_and_includes_what_already_sleeps_there() {
    let cgroup = Cgroup::v2();
    let crowd = Process::spawn(&mut cgroup.enclose(workload("record/crowd").arg("2")));
    crowd.await_stdout("ready");
    let recording = Recorder::start(&["-G", &cgroup.path, "-d", "300ms"]).finish();
    assert_eq!(recording.threads().len(), 3);
    assert_eq!(Vec::from_iter(recording.cgroups().keys()), [&cgroup.path]);
}

#[test]
fn a_sleeper_that_is_moved_into_the_cgroup_counts_from_the_move() {
    let (cgroup, crowd) = (Cgroup::v2(), ready("record/crowd", &["0"]));
    let recorder = Recorder::start(&["-G", cgroup.argument()]);
    let pause = Duration::from_millis(500);
    sleep(pause);
    cgroup.set("cgroup.procs", &crowd.pid().to_string());
    sleep(pause);
    let recording = recorder.stop();
    let least = pause.mul_f64(1.0 - TOLERANCE / 100.0);
    let bounds = least..=length(&recording) - least;
    let time = time_of(&recording.threads(), crowd.pid());
    assert!(bounds.contains(&time), "{time:?} is outside {bounds:?}");
}

/// The hooks have let these threads pass until the move, which names only one of them.
#[test]
fn threads_that_are_moved_in_keep_their_states_and_stay_followed() {
    for (interval, states) in
        [("1h", "uninterruptible"), ("100ms", "uninterruptible,interruptible")]
    {
        let (cgroup, mut newcomer) = (Cgroup::v2(), ready("record/newcomer", &[]));
        let flags = ["-G", cgroup.argument(), "--drain-interval", interval, "--state", states];
        let recorder = Recorder::start(&flags);
        newcomer.go();
        newcomer.await_stdout("waiting");
        sleep(Duration::from_millis(200));
        cgroup.set("cgroup.procs", &newcomer.pid().to_string());
        let stay = Duration::from_millis(800);
        sleep(stay);
        newcomer.go();
        newcomer.await_stdout("done");
        let recording = recorder.stop();

        let folded = recording.folded();
        let has = |function| folded.under(function).total() > stay.mul_f64(0.8);
        assert!(has("in_vfork") && has("nap") == (interval != "1h"), "{interval}\n{folded}");
    }
}

/// The kernel moves the threads one by one, and tells of the move when it has moved them all.
#[test]
fn busy_threads_that_are_moved_in_and_out_count_only_for_their_stay() {
    let (cgroup, outside) = (Cgroup::v2(), Cgroup::v2());
    let recorder = Recorder::start(&["-G", cgroup.argument(), "--drain-interval", "300ms"]);
    let (threads, rounds) = if is_inside() { ("20", 3) } else { ("200", 6) };
    let mut stays = Vec::new();
    for _ in 0..rounds {
        let sleepers = ready("record/sleepers", &[threads, "5000"]);
        let (mut least, mut most) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..2 {
            sleep(Duration::from_millis(100));
            let before = Instant::now();
            cgroup.set("cgroup.procs", &sleepers.pid().to_string());
            let inside = Instant::now();
            sleep(Duration::from_millis(100));
            least += inside.elapsed();
            outside.set("cgroup.procs", &sleepers.pid().to_string());
            most += before.elapsed();
        }
        stays.push((sleepers.pid(), least, most));
    }
    let rows = recorder.stop().threads();
    for (pid, least, most) in stays {
        // The main thread sleeps through both stays, which is a limit of its own.
        let times = rows.iter().filter(|row| row.pid == pid && row.tid != pid).map(ThreadRow::time);
        let times: Vec<_> = times.collect();
        assert_eq!(times.len().to_string(), threads);
        let bounds = least.mul_f64(0.8)..=most;
        assert!(times.iter().all(|time| bounds.contains(time)), "{times:?} outside {bounds:?}");
    }
}
