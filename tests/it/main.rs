//! The integration tests, as one binary so that they link once and travel into a guest whole.
//!
//! They need root. `docs/testing.md` describes the helpers in `support`.

mod support;
mod symbols;
