//! What unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// A property test's settings: quick, and the same cases in every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0x0ff_c9d), failure_persistence: None, ..Config::default() }
}
