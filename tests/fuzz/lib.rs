//! offcpud has no library, so this one is made of its sources, less those that need BPF or tokio.

#![allow(dead_code, unused_imports, reason = "the callers of much that is here are left out")]

#[path = "../../src/analysis/mod.rs"]
mod analysis;
#[path = "../../src/deadline.rs"]
mod deadline;
#[path = "../../src/model/mod.rs"]
mod model;
#[path = "../../src/perfdata/mod.rs"]
mod perfdata;
#[path = "../../src/render/mod.rs"]
mod render;
#[path = "../../src/runtime/mod.rs"]
mod runtime;
#[path = "../../src/saved_text.rs"]
mod saved_text;
#[path = "../../src/symbols/mod.rs"]
mod symbols;
mod targets;
#[path = "../../src/unwind/mod.rs"]
mod unwind;

pub use targets::*;

/// Outside of tests, `unwind` has only the host's.
#[path = "../../src/unwind/arch"]
#[allow(clippy::duplicate_mod)]
mod arch {
    use crate::unwind::arch::*;
    pub mod aarch64;
    pub mod x86_64;
}

#[path = "../../src/capture"]
mod capture {
    mod event;
    pub use event::Mapped;
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Generation;
}

#[path = "../../src/daemon"]
mod daemon {
    mod clip;
    mod config {
        mod values;
        pub use values::parse_duration;
    }
    pub mod history {
        pub mod compact;
        mod files;
        mod series;
        mod window;
        pub use window::Past;
    }
    pub mod metrics {
        pub mod identity;
    }
    mod period;
    pub mod query;
    pub mod when;
    mod whereabouts;
}

#[path = "../../src/resolve"]
mod resolve {
    pub mod proc_maps;
}
