//! What the hooks cost threads that are out of scope, more finely than whole recordings can show.
//!
//! A recording takes a second to start, in which the machine's speed drifts by more than the hooks
//! cost. So its programs are taken over as they stand, and attached for a few milliseconds at a time.

use crate::pingpong::switches;
use crate::profiler::{Profiler, cpu_time, field};
use crate::series::Series;
use crate::support::bpf;
use crate::support::process::Process;
use crate::support::workload::workload;
use crate::{Settings, idle_process, meter};
use libbpf_rs::{Program, libbpf_sys as sys};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::thread::sleep;
use std::time::Duration;

const TURN: Duration = Duration::from_millis(10);
const TURNS_IN_A_ROUND: usize = 60;

pub fn compare(settings: &Settings) {
    let cpu = meter::cpus().last().unwrap().to_string();
    let mut pair = Process::spawn(workload("pingpong").arg(cpu));
    pair.await_stdout("ready");
    pair.go();
    let contenders = [Vec::new(), empty_programs(), our_programs(settings)];
    let [mut bare, mut empty, mut ours] = std::array::from_fn(|_| Series::default());
    for _ in 0..settings.rounds {
        let mut times: [_; 3] = std::array::from_fn(|_| Series::default());
        for turn in 0..TURNS_IN_A_ROUND * times.len() {
            let index = (turn + turn / times.len()) % times.len();
            times[index].push(microseconds_a_switch(&pair, &contenders[index]));
        }
        bare.push(times[0].median());
        empty.push(times[1].minus(&times[0]).median());
        ours.push(times[2].minus(&times[0]).median());
    }
    println!("  µs a bare switch                 {bare:.3}");
    println!("  added by two empty programs      {empty:.3}");
    println!("  added by offcpud's               {ours:.3}");
    println!("  the one over the other           {:.2}", ours.over(&empty));
}

fn microseconds_a_switch(pair: &Process, programs: &[OwnedFd]) -> f64 {
    let _links: Vec<_> = programs.iter().map(attach).collect();
    // The kernel has just patched its code.
    sleep(TURN / 5);
    let before = (switches(pair), cpu_time(pair));
    sleep(TURN);
    let after = (switches(pair), cpu_time(pair));
    (after.1 - before.1).as_secs_f64() * 1e6 / (after.0 - before.0)
}

fn attach(program: &OwnedFd) -> OwnedFd {
    // SAFETY: such a program names its tracepoint itself, and a result that is no error is a new
    // descriptor.
    unsafe {
        let link = sys::bpf_raw_tracepoint_open(std::ptr::null(), program.as_raw_fd());
        assert!(link >= 0, "cannot attach: {link}");
        OwnedFd::from_raw_fd(link)
    }
}

fn empty_programs() -> Vec<OwnedFd> {
    let object = bpf::load("empty");
    let wanted = object.progs().filter(|it| it.name() == "on_switch" || it.name() == "on_waking");
    wanted.map(|program| program.as_fd().try_clone_to_owned().unwrap()).collect()
}

/// All that a recording of another process has attached to the scheduler in this storm of switches.
fn our_programs(settings: &Settings) -> Vec<OwnedFd> {
    let target = idle_process();
    let recording = Profiler::Offcpud.attach(&[target.pid()], &settings.flags());
    sleep(meter::WARM_UP);
    let at_every_switch = ["sched_switch", "sched_waking", "sched_exit_tp"];
    let links = recording.descriptors().into_iter().filter(|information| {
        field(information, "tp_name").is_some_and(|it| at_every_switch.contains(&it))
    });
    let id = |link: String| field(&link, "prog_id").unwrap().parse().unwrap();
    let programs: Vec<_> = links.map(|link| Program::fd_from_id(id(link)).unwrap()).collect();
    assert_eq!(programs.len(), 2, "the late hook is not the interrupt");
    recording.stop();
    programs
}
