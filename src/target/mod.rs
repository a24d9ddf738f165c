//! Reads a process from outside, without stopping it: its mappings and its memory.

mod forecast;
mod inner_id;
mod interpreters;
mod limits;
mod memory;
pub mod proc_maps;
mod runtimes;
mod sleepers;
pub mod text_copy;
pub mod titles;

pub use inner_id::inner_id;
pub use interpreters::KnownInterpreters;
pub use limits::Limits;
pub use memory::read_until_hole;
pub use runtimes::{FoundRuntime, runtimes_in};
pub use sleepers::Sleepers;

/// Takes any bytes for a command line and for a mutex.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    if let Some(title) = titles::title(bytes) {
        assert!(!title.contains(['/', '=']) && !title.contains(char::is_control), "{title}");
    }
    bytes.first_chunk().copied().and_then(sleepers::mutex_owner);
}
