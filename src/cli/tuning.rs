//! The flags that trade cost against detail, shared by the live subcommands.

use crate::live::{Hook, Options};
use clap::value_parser;

/// How to capture.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Cost")]
pub struct Tuning {
    /// Take a stack for every wait, however many there are
    #[arg(long, conflicts_with = "budget")]
    exact: bool,
    /// Waits per second and CPU that get a stack before short ones are sampled
    #[arg(long, value_name = "N", default_value_t = Options::default().budget)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    budget: u32,
    /// Do not find out who ends each wait
    #[arg(long)]
    no_wakers: bool,
    /// Samples a second on each CPU, of where threads run; 0 for none
    #[arg(long, value_name = "N", default_value_t = Options::default().cpu_hz)]
    #[arg(value_parser = value_parser!(u32).range(0..=Options::MAX_CPU_HZ.into()))]
    cpu_hz: u32,
    /// The percent of one CPU that sampling goroutines may take; 0 for none
    #[arg(long, value_name = "PERCENT", default_value_t = Options::default().goroutine_budget)]
    #[arg(value_parser = value_parser!(u32).range(0..=100))]
    goroutine_budget: u32,
    /// Room for distinct waits in the kernel between drains [default: 2048 per CPU]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=Options::MAX_MAP_ENTRIES.into()))]
    map_entries: Option<u32>,
    /// The size of each CPU's perf buffer [default: 256 to 2048, by the number of CPUs]
    #[arg(long, value_name = "KIB", value_parser = value_parser!(u32).range(4..=1 << 20))]
    buffer_size: Option<u32>,
    /// Memory for debug information; binaries beyond it get no inlined functions or lines
    #[arg(long, value_name = "MIB", default_value_t = 512)]
    dwarf_memory: u32,
    /// Where to take stacks [default: the best that the kernel has]
    #[arg(long)]
    hook: Option<Hook>,
}

impl Tuning {
    /// The default options, changed as the flags say.
    pub fn options(&self) -> Options {
        Options {
            exact: self.exact,
            budget: self.budget,
            wakers: !self.no_wakers,
            cpu_hz: self.cpu_hz,
            goroutine_budget: self.goroutine_budget,
            map_entries: self.map_entries,
            buffer_bytes: self.buffer_size.map(|kib| kib as usize * 1024),
            hook: self.hook,
            dwarf_bytes: u64::from(self.dwarf_memory) << 20,
            ..Options::default()
        }
    }
}
