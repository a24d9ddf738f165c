//! The analysis on waits made by hand, for cases that no workload gives reliably.

mod classes;
mod clients;
mod graph;
mod sums;
