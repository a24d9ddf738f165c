//! Pure functions over waits: reasons, the wait-for graph, findings.
//!
//! A [`Classifier`] applies the [`Rules`] to one wait. A [`ProfileBuilder`] sums a stream of them
//! into a [`Profile`], from which come [`rows`], the [`Graph`] and the [`findings`].

mod bars;
mod blind;
mod budgets;
mod builder;
mod busy;
mod causes;
mod classify;
mod coverage;
mod deadlock;
mod demand;
mod diff;
mod evidence;
mod filter;
mod findings;
mod flow;
mod frames;
mod goroutines;
mod graph;
mod holders;
mod id_list;
mod intern;
mod judge;
mod labels;
mod node;
mod place;
mod profile;
mod reason;
mod rows;
mod rules;
#[cfg(test)]
pub mod samples;
mod servers;
mod sieve;
mod stats;
#[cfg(test)]
mod tests;
mod turns;
mod workers;

pub use blind::{Blindness, blind_spots};
pub use builder::{ProfileBuilder, wall_clock};
pub use busy::{Busy, HotPath};
pub use causes::{Causes, Root, Step};
pub use classify::Classifier;
pub use deadlock::Deadlock;
pub use demand::{Demand, Waiting, suspects};
pub use diff::{Change, Diff, StackChange};
pub use evidence::Evidence;
pub use filter::{Filter, View};
pub use findings::{Finding, Stall, findings, is_thrashing, time_of_its_threads};
pub use flow::{Basis, Edge};
pub use frames::{FrameKind, ShownFrame, shown_frames, symbol_label};
pub use goroutines::{Goroutines, Growth, OfGoroutines};
pub use graph::Graph;
pub use id_list::IdList;
pub use intern::{Interner, Interners};
pub use labels::{
    endpoint_label, interrupt_label, object_label, pool, pool_name, process_label, thread_label,
    waker_label,
};
pub use node::{Node, Share, WakerGroup, ratio, tally, total};
pub use profile::{Entry, Profile, Recording, Totals};
pub use reason::{Class, Reason, Site, Verdict};
pub use rows::{By, Row, rows, rows_of};
pub use rules::Rules;
pub use sieve::Sieve;
pub use stats::{Moment, Stats};
