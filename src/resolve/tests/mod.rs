//! Each stage on its own, with events that the tests make up.

mod accountant;
mod finisher;
mod stacks;

use crate::model::Pid;
use crate::symbols::{Kernel, Namer};
use std::sync::Arc;

/// Beyond the kernel's largest, so /proc has nothing on it.
const PID: Pid = Pid(1 << 23);

fn namer() -> Namer {
    Namer::new(Arc::new(Kernel::default()), 0)
}
