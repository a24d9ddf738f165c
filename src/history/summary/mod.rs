//! Summaries, which let a large window of history answer at once.
//!
//! A summary is a stream like any other, but of bounded length. So one [`Summarizer`] makes it of a
//! segment, of shorter summaries, and of all that a window holds.

mod chart;
mod files;
mod fold;
mod lives;
mod maker;
mod summarizer;
mod surveys;
mod table;
#[cfg(test)]
mod tests;
mod values;

pub use chart::SLOTS;
pub use files::{Content, Summary, list};
pub use maker::Maker;
pub use summarizer::Summarizer;
