//! Go's frames, from the table of frame sizes that every Go binary carries.

use super::arch::Arch;
use super::row::{Exit, Row, Value};
use crate::symbols::GoFunction;

/// These start over on a thread's own stack, so nothing lies beyond them. Go marks only some
/// of them as top frames, and none before 1.17.
const ROOTS: [&str; 6] = [
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.clone",
    "runtime.mcall",
    "runtime.morestack",
];

/// How the frame of `function` is left at a lookup address.
pub fn exit(arch: &Arch, function: &GoFunction, lookup: u64, interrupted: bool) -> Option<Exit> {
    let name = function.name()?.to_string();
    // From Go 1.20 on this is a top frame too, though the kernel's signal frame lies beyond it.
    let is_top = function.is_top_frame() && !name.starts_with("runtime.sigtramp");
    if is_top || name.starts_with("_rt0_") || ROOTS.contains(&name.as_str()) {
        return Some(Exit::Outermost);
    }
    let size = i64::from(function.frame_size(lookup)?);
    if function.writes_sp() {
        // It has switched stacks, and only the frame pointer still leads back to the goroutine's.
        // On aarch64 that does not tell where the caller's frame starts.
        let leads_back = !interrupted && arch.link.is_none();
        return Some(if leads_back { Exit::StackSwitch } else { Exit::DeadEnd });
    }
    let cfa = size + arch.call_size();
    let (return_address, saved_fp) = match arch.link {
        None => (Value::Saved(-8), -16),
        Some(link) if size == 0 => (Value::Register(link, 0), 0),
        Some(_) => (Value::Saved(-size), -size - 8),
    };
    // A prologue makes room before it saves the frame pointer, so only a call vouches for the slot.
    let changed = (size > 0 && !interrupted).then_some((arch.fp, Value::Saved(saved_fp)));
    let cfa = Value::Register(arch.sp, cfa);
    Some(Exit::Recorded(Row { cfa, return_address, changed: changed.into_iter().collect() }))
}
