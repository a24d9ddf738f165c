//! Pure functions over waits: reasons, the wait-for graph, findings.
//!
//! A [`Classifier`] applies the [`Rules`] to one wait. A [`ProfileBuilder`] sums a stream of them
//! into a [`Profile`], from which come [`rows`], the [`Graph`] and the [`findings`].

mod builder;
mod busy;
mod classify;
mod coverage;
mod deadlock;
mod diff;
mod filter;
mod findings;
mod frames;
mod graph;
mod holders;
mod id_list;
mod intern;
mod judge;
mod labels;
mod node;
mod profile;
mod reason;
mod rows;
mod rules;
#[cfg(test)]
pub mod samples;
mod sieve;
mod stats;
#[cfg(test)]
mod tests;

pub use builder::{ProfileBuilder, wall_clock};
pub use busy::Busy;
pub use classify::Classifier;
pub use deadlock::Deadlock;
pub use diff::{Change, Diff, StackChange};
pub use filter::{Filter, View};
pub use findings::{Finding, findings};
pub use frames::{FrameKind, ShownFrame, shown_frames, symbol_label};
pub use graph::{Edge, Graph, Step};
pub use id_list::IdList;
pub use intern::{Interner, Interners};
pub use labels::{interrupt_label, object_label, pool, thread_label, waker_label};
pub use node::{Node, Share, WakerGroup, tally};
pub use profile::{Entry, Profile, Recording, Totals};
pub use reason::{Class, Reason, Site, Verdict};
pub use rows::{By, Row, rows, rows_of};
pub use rules::Rules;
pub use sieve::Sieve;
pub use stats::{Moment, Stats};
