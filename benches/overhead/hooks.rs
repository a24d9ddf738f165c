//! What the hooks cost, more finely than whole recordings can show.

use crate::gate::{Gate, Work};
use crate::meter::{self, row};
use crate::pingpong::switches;
use crate::profiler::{Profiler, cpu_time};
use crate::series::Series;
use crate::support::allowed_cpus;
use crate::support::cgroup::Cgroup;
use crate::support::process::Process;
use crate::support::workload::workload;
use crate::{Settings, idle_process};

const SWINGS_IN_A_TURN: u32 = 4;

pub fn compare(settings: &Settings) {
    let cpu = *allowed_cpus().last().unwrap();
    let mut pair = Process::spawn(workload("pingpong").arg(cpu.to_string()));
    pair.await_stdout("ready");
    pair.go();
    let so_far = || [meter::on_cpu(cpu, || Work { time: cpu_time(&pair), units: switches(&pair) })];
    let (other, cgroup) = (idle_process(), Cgroup::v2());
    let [own, other] = [&pair, &other].map(|it| it.pid().to_string());
    cgroup.set("cgroup.procs", &other);
    let contenders = [
        ("two empty programs", Profiler::Empty, ["-p", &other]),
        ("another process", Profiler::Offcpud, ["-p", &other]),
        ("another cgroup", Profiler::Offcpud, ["-G", cgroup.argument()]),
        ("in scope", Profiler::Offcpud, ["-p", &own]),
    ];
    let (mut bare, mut added) = (Series::default(), contenders.map(|_| Series::default()));
    for index in settings.turns(contenders.len()) {
        let (_, profiler, target) = contenders[index];
        let mut gate = Gate::before(profiler, &[&target, &settings.flags()[..]].concat());
        std::thread::sleep(meter::WARM_UP);
        let [shut, percent] = gate.swing(SWINGS_IN_A_TURN, so_far);
        bare.push(shut);
        added[index].push(percent);
    }
    println!("  A bare switch takes {bare:.3} µs.");
    row(&["", "% added", "÷ two empty programs"].map(String::from));
    for ((name, ..), percent) in contenders.iter().zip(&added) {
        row(&[name.to_string(), percent.to_string(), percent.over(&added[0]).to_string()]);
    }
}
