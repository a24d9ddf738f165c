//! What libbpf and the kernel's verifier have to say.

use libbpf_rs::{OpenObject, PrintLevel};
use tracing::Level;

/// The verifier's log then has nothing but its counts.
const LOG_STATISTICS: u32 = 4;

pub fn forward_logs() {
    let level = if tracing::enabled!(Level::TRACE) { PrintLevel::Debug } else { PrintLevel::Info };
    libbpf_rs::set_print(Some((level, |level, message| {
        if level != PrintLevel::Debug {
            tracing::debug!("{}", message.trim_end());
        } else if let Some((program, count)) = verified_instructions(&message) {
            tracing::trace!("verified {count} instructions of {program}");
        }
    })));
}

/// Has the verifier tell how much work each program was, if that is to be logged.
pub fn ask_for_counts(object: &mut OpenObject) {
    if tracing::enabled!(Level::TRACE) {
        object.progs_mut().for_each(|mut program| program.set_log_level(LOG_STATISTICS));
    }
}

fn verified_instructions(message: &str) -> Option<(&str, &str)> {
    let program = message.split_once("prog '")?.1.split_once('\'')?.0;
    Some((program, message.split_once("\nprocessed ")?.1.split_once(' ')?.0))
}
