//! The perf.data writer and reader. `docs/file-format.md` describes the file.
//!
//! A file says everything twice. The `view` is what perf and hotspot read: samples, with the
//! records that name their threads and addresses. The `journal` is what offcpud reads: the
//! updates themselves, in records that other readers pass over.

mod abi;
mod announce;
mod container;
mod foreign;
pub mod journal;
mod reader;
mod records;
#[cfg(test)]
mod tests;
mod view;
mod writer;

pub use abi::MAGIC;
pub use journal::{nanos, wall_nanos};
pub use reader::Reader;
pub use writer::{Layout, Writer};
