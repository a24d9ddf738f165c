//! Where each version keeps what we read. V8 does not publish an isolate's offsets, so tests hold
//! the frames against each version's backtraces.

use super::Layout;

/// The offsets of a version of V8, without the numbers of its types.
pub fn of(v8: (u16, u16)) -> Option<Layout> {
    let (version, isolate_self, isolate_entry, isolate_exit, isolate_fast_exit) = match v8 {
        (10, 2) => (18, 17608, 17752, 17720, 256),
        (11, 3) => (20, 272, 416, 384, 232),
        (12, 4) => (22, 368, 424, 272, 240),
        (13, 6) => (24, 416, 472, 320, 296),
        (14, 1) => (25, 424, 480, 328, 304),
        (14, 6) => (26, 424, 480, 328, 304),
        _ => return None,
    };
    let shared_scope = if version < 24 { 15 } else { 23 };
    Some(Layout {
        version,
        isolate_self,
        isolate_entry,
        isolate_exit,
        isolate_fast_exit,
        function_shared: if version < 22 { 23 } else { 31 },
        shared_scope,
        shared_script: shared_scope + 16,
        ..Layout::default()
    })
}
