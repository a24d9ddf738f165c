//! offcpud has no library, so this one is made of its sources, less the command line.

#![allow(dead_code, unused_imports, reason = "the callers of much that is here are left out")]

#[path = "../../src/analysis/mod.rs"]
mod analysis;
#[path = "../../src/batch.rs"]
mod batch;
#[path = "../../src/capture/mod.rs"]
mod capture;
#[path = "../../src/daemon/mod.rs"]
mod daemon;
#[path = "../../src/deadline.rs"]
mod deadline;
#[path = "../../src/history/mod.rs"]
mod history;
#[path = "../../src/live.rs"]
mod live;
#[path = "../../src/model/mod.rs"]
mod model;
#[path = "../../src/perfdata/mod.rs"]
mod perfdata;
#[path = "../../src/render/mod.rs"]
mod render;
#[path = "../../src/resolve/mod.rs"]
mod resolve;
#[path = "../../src/runtime/mod.rs"]
mod runtime;
#[path = "../../src/saved_text.rs"]
mod saved_text;
#[path = "../../src/symbols/mod.rs"]
mod symbols;
#[path = "../../src/target/mod.rs"]
mod target;
#[path = "../../src/tasks/mod.rs"]
mod tasks;
#[path = "../../src/unwind/mod.rs"]
mod unwind;
mod targets;

pub use targets::*;

/// Outside of tests, `unwind` has only the host's.
#[path = "../../src/unwind/arch"]
#[allow(clippy::duplicate_mod)]
mod arch {
    use crate::unwind::arch::*;
    pub mod aarch64;
    pub mod x86_64;
}
