//! Flag values that several subcommands take.

use crate::model::State;
use std::time::Duration;

/// The bits that the kernel, and so offcputime's `--state`, has for each state.
const STATE_BITS: [(State, u32); 4] = [
    (State::Interruptible, 0x1),
    (State::Uninterruptible, 0x2),
    (State::Stopped, 0xc),
    (State::Idle, 0x440),
];

fn duration_in(unit: Duration, text: &str) -> Result<Duration, String> {
    let parsed = match text.trim().parse::<f64>() {
        Ok(number) => Duration::try_from_secs_f64(number * unit.as_secs_f64()).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    parsed.ok_or_else(|| "not a duration: write it like 30s, 500ms, 100us or 5m".to_owned())
}

/// A duration above zero. A bare number is seconds.
pub fn span(text: &str) -> Result<Duration, String> {
    let duration = duration_in(Duration::from_secs(1), text)?;
    if duration.is_zero() { Err("must be above zero, like 30s".to_owned()) } else { Ok(duration) }
}

/// A duration. A bare number is milliseconds, as in perf's `--off-cpu-thresh`.
pub fn milliseconds(text: &str) -> Result<Duration, String> {
    duration_in(Duration::from_millis(1), text)
}

/// A duration. A bare number is microseconds, as in offcputime's `--min-block-time`.
pub fn microseconds(text: &str) -> Result<Duration, String> {
    duration_in(Duration::from_micros(1), text)
}

/// The name of a program.
pub fn program(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("it is empty: give a name as `ps -e` shows it, like nginx".to_owned()),
        name => Ok(name.to_owned()),
    }
}

/// A port, bare or as reports write it: `:8080`.
pub fn port(text: &str) -> Result<u16, String> {
    let text = text.trim();
    let port = text.strip_prefix(':').unwrap_or(text).parse().ok().filter(|&port| port != 0);
    port.ok_or_else(|| "not a port: give a number from 1 to 65535, without an address".to_owned())
}

/// Task states.
#[derive(Clone, Debug, PartialEq)]
pub struct States(pub Vec<State>);

/// Names or `ps` letters with commas between them, or a bit mask in which 0 is runnable.
pub fn states(text: &str) -> Result<States, String> {
    let mut states = Vec::new();
    for word in text.split(',').map(|word| word.trim().to_lowercase()) {
        let mask = word.strip_prefix("0x").map_or(word.parse(), |hex| u32::from_str_radix(hex, 16));
        let before = states.len();
        match (mask, word.as_str()) {
            (Ok(0), _) | (_, "r" | "running") => states.push(State::Runnable),
            (Ok(mask), _) => {
                states.extend(STATE_BITS.iter().filter(|s| s.1 & mask != 0).map(|s| s.0));
            }
            (_, "s" | "sleeping") => states.push(State::Interruptible),
            (_, "d") => states.push(State::Uninterruptible),
            (_, "t") => states.push(State::Stopped),
            (_, "i") => states.push(State::Idle),
            (_, name) => states.extend(State::ALL.into_iter().find(|state| state.name() == name)),
        }
        if states.len() == before {
            let names = State::ALL.map(State::name).join(", ");
            return Err(format!("'{word}' is no state: use {names}, or a mask such as 2"));
        }
    }
    Ok(States(states))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn states_go_by_name_letter_or_mask() {
        let both = Ok(States(vec![State::Interruptible, State::Uninterruptible]));
        for text in ["3", "0x3", "S,D", "interruptible, Uninterruptible"] {
            assert_eq!(states(text), both);
        }
        assert_eq!(states("0"), Ok(States(vec![State::Runnable])));
        assert!(states("16").is_err() && states("asleep").is_err() && states("").is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_port_is_from_1_to_65535(
            number in prop_oneof![0u32..3, 65530u32..65540], lead in " ?:?",
        ) {
            let expected = u16::try_from(number).ok().filter(|&port| port > 0);
            prop_assert_eq!(port(&format!("{lead}{number}")).ok(), expected);
            let with_address = format!("localhost:{number}");
            prop_assert!(port(&with_address).is_err());
        }

        #[test]
        fn a_bare_number_has_its_flags_unit(number in 1u64..1_000_000) {
            let bare = number.to_string();
            prop_assert_eq!(span(&bare), Ok(Duration::from_secs(number)));
            prop_assert_eq!(milliseconds(&bare), Ok(Duration::from_millis(number)));
            prop_assert_eq!(microseconds(&bare), Ok(Duration::from_micros(number)));
            prop_assert_eq!(microseconds(&format!("{number}ms")), milliseconds(&bare));
            let (negative, unknown_unit) = (format!("-{number}"), format!("{number}x"));
            prop_assert!(span(&negative).is_err() && span(&unknown_unit).is_err());
        }
    }
}
