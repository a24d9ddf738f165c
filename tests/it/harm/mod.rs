//! offcpud stays on, on other people's machines. These tests watch what it does to them, and what
//! their limits do to it.

mod budget;
mod limits;
mod other_tools;
mod volumes;

use crate::support::workload::Workload;
use std::path::PathBuf;

fn plugin() -> PathBuf {
    Workload::new("plugin.c").flags(&["-shared", "-fPIC"]).named("plugin.so").build()
}
