//! The integration tests, as one binary so that they link once and travel into a guest whole.
//!
//! They need root. `docs/testing.md` describes the helpers in `support`.

mod analysis;
mod bad_input;
mod daemon;
mod empty_filters;
mod exports;
mod goroutines;
mod habits;
mod harm;
mod hot_path;
mod huge_claims;
mod java;
mod kernels;
mod kills;
mod latecomers;
mod ledger;
mod lookup;
mod monitoring;
mod python;
mod readers;
mod record;
mod running;
mod scripts;
mod stacks;
mod support;
mod symbols;
mod verifier;
mod views;
mod why;
