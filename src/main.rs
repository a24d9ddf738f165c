//! offcpud shows where a Linux service waits, why, and who made it wait.
//!
//! `docs/architecture.md` maps the modules.

mod analysis;
mod batch;
mod capture;
mod cli;
mod daemon;
mod deadline;
#[cfg(test)]
#[path = "../tests/fuzz/targets/mod.rs"]
mod fuzz;
mod history;
mod live;
mod model;
mod perfdata;
mod render;
mod resolve;
mod runtime;
mod saved_text;
mod symbols;
mod target;
mod tasks;
#[cfg(test)]
mod testing;
mod unwind;

fn main() -> std::process::ExitCode {
    cli::run()
}
