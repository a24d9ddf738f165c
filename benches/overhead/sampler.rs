//! What one sample of a running thread costs.

use crate::profiler::Profiler;
use crate::series::Series;
use crate::support::process::Process;
use crate::support::workload::workload;
use crate::{Settings, numbers};

/// High, so that the samples stand out among other interrupts.
const HERTZ: f64 = 2000.0;

pub fn measure(settings: &Settings) {
    let [mut taken, mut own] = [(); 2].map(|()| [Series::default(), Series::default()]);
    for turn in settings.turns(2) {
        let mut spinner = Process::spawn(workload("gaps").arg(settings.turn_argument()));
        spinner.await_stdout("ready");
        let rate = [0.0, HERTZ][turn].to_string();
        let attached = Profiler::Offcpud.attach(&[spinner.pid()], &["--cpu-hz", &rate]);
        spinner.go();
        let [lost, whole] = numbers(&spinner.await_stdout("lost"));
        let samples = HERTZ * whole / 1e9;
        taken[turn].push(lost / 1e3 / samples);
        own[turn].push(attached.stop().cpu.as_secs_f64() * 1e6 / samples);
    }
    println!("  µs that a sample takes from its thread   {:.1}", taken[1].minus(&taken[0]));
    println!("  µs of offcpud's user space for each      {:.2}", own[1].minus(&own[0]));
}
