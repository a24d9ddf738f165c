//! The integration tests, as one binary so that they link once and travel into a guest whole.
//!
//! They need root. `docs/testing.md` describes the helpers in `support`.

mod daemon;
mod exports;
mod support;
mod symbols;
