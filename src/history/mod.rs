//! History: rolling segments in the state directory.
//!
//! The open segment grows by a period at every drain and is whole at all times, as any recording
//! is. Closing it writes a compacted, compressed copy under a temporary name, renames that, and
//! only then deletes the original. So after a kill every period is in one file or in two, and
//! readers prefer the closed one.

mod brief_runs;
pub mod clip;
pub mod compact;
mod disk;
pub mod files;
mod past;
mod plan;
mod series;
mod store;
pub mod summary;
#[cfg(test)]
pub mod tests;
pub mod whereabouts;
mod window;

pub use past::{Detail, NoHistory, Past};
pub use store::{Limits, Store};
pub use window::Window;
