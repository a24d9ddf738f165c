//! Values of the configuration file, read as leniently as is unambiguous.

use crate::model::Pid;
use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::{Deserializer, Error};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;
use toml::Value;

/// A length of time in any letter case, so `M` is a minute: `30s`, `30 s`, `1h 30m`, `7 days`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text.trim().to_lowercase().as_str())
        .map_err(|_| anyhow!("give a length of time with its unit, such as \"30s\" or \"7d\""))
}

/// An address and port. `:PORT`, a bare port and `localhost:PORT` are on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr> {
    let text = text.trim().to_lowercase();
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(&text);
    let loopback = port.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    loopback.or_else(|_| text.parse()).map_err(|_| {
        anyhow!("give an IP address and a port, such as \"127.0.0.1:9747\" or \"[::]:9747\"")
    })
}

fn parse_size(text: &str) -> Result<u64> {
    const HINT: &str = "give a size with its unit, such as \"500MB\" or \"2GiB\"";
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number: f64 = number.trim().parse().ok().context(HINT)?;
    let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix)).map_or(0, |at| at + 1);
    // A bare prefix is binary, as in systemd's units.
    let base: f64 = match &unit[power.min(1)..] {
        "b" => 1000.0,
        "" | "i" | "ib" => 1024.0,
        _ => anyhow::bail!(HINT),
    };
    let bytes = number * base.powi(power as i32);
    ensure!(bytes >= 1e6, "give a size of at least \"1MB\"");
    Ok(bytes as u64)
}

/// Reads a string, number or boolean as text without stray spaces, and parses that.
fn scalar<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        Value::Array(_) | Value::Table(_) => return Err(Error::custom("give a single value")),
        other => other.to_string(),
    };
    parse(text.trim()).map_err(Error::custom)
}

/// A length of time from `LEAST` milliseconds to `MOST` seconds.
pub fn duration<'de, D: Deserializer<'de>, const LEAST: u64, const MOST: u64>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    scalar(deserializer, |text| within(text, Duration::from_millis(LEAST), MOST))
}

/// Clients that wait for less than 50 ms make no finding.
pub fn client_wait<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    duration::<_, 50, 3600>(deserializer).map(Some)
}

/// A mean number of threads.
pub fn threads<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    scalar(deserializer, |text| {
        let number = text.parse().ok().filter(|number| (0.1..=1e6).contains(number));
        number.map(Some).context("give a number from 0.1 to 1000000")
    })
}

/// The age beyond which history is deleted, where a month must not be taken for a minute.
pub fn age<'de, D: Deserializer<'de>, const MOST: u64>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    scalar(deserializer, |text| {
        let mut units = text.split(|c: char| !c.is_alphabetic());
        ensure!(units.all(|unit| unit != "M"), "M is unclear here; write \"min\" or \"months\"");
        within(text, Duration::from_secs(1), MOST)
    })
}

fn within(text: &str, least: Duration, most_seconds: u64) -> Result<Duration> {
    let (length, most) = (parse_duration(text)?, Duration::from_secs(most_seconds));
    let show = humantime::format_duration;
    ensure!((least..=most).contains(&length), "give from {} to {}", show(least), show(most));
    Ok(length)
}

/// A number from 1 to `MOST`.
pub fn count_up_to<'de, D: Deserializer<'de>, const MOST: u32>(
    deserializer: D,
) -> Result<Option<u32>, D::Error> {
    scalar(deserializer, |text| {
        let number = text.parse().ok().filter(|number| (1..=MOST).contains(number));
        number.map(Some).with_context(|| format!("give a whole number from 1 to {MOST}"))
    })
}

pub fn hertz<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    const MOST: u32 = crate::live::Options::MAX_CPU_HZ;
    scalar(deserializer, |text| {
        let number = text.parse().ok().filter(|&number| number <= MOST);
        number.with_context(|| format!("give a whole number up to {MOST}, or 0 for no samples"))
    })
}

pub fn percent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    scalar(deserializer, |text| {
        let number = text.parse().ok().filter(|&number| number <= 100);
        number.context("give a whole number up to 100, or 0 for no samples")
    })
}

pub fn pids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Pid>, D::Error> {
    #[derive(Deserialize)]
    struct Id(#[serde(deserialize_with = "count_up_to::<_, { 1 << 22 }>")] Option<u32>);
    Ok(Vec::<Id>::deserialize(deserializer)?.into_iter().filter_map(|id| id.0.map(Pid)).collect())
}

pub fn ports<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u16>, D::Error> {
    #[derive(Deserialize)]
    struct Port(#[serde(deserialize_with = "count_up_to::<_, 65535>")] Option<u32>);
    let ports = Vec::<Port>::deserialize(deserializer)?;
    Ok(ports.into_iter().filter_map(|port| port.0?.try_into().ok()).collect())
}

pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    scalar(deserializer, parse_size)
}

pub fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    scalar(deserializer, parse_address)
}

pub fn count<'de, D: Deserializer<'de>, T: std::str::FromStr>(
    deserializer: D,
) -> Result<T, D::Error> {
    scalar(deserializer, |text| text.parse().ok().context("give a whole number, such as 500"))
}

pub fn switch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    scalar(deserializer, |text| match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(anyhow!("give true or false")),
    })
}

pub fn path<'de, D: Deserializer<'de>, T: From<PathBuf>>(deserializer: D) -> Result<T, D::Error> {
    scalar(deserializer, |text| {
        ensure!(!text.is_empty(), "give a path, or leave the key out");
        Ok(PathBuf::from(text).into())
    })
}

/// A list of names or paths.
pub fn list<'de, D: Deserializer<'de>, T: for<'a> From<&'a str>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let items = Vec::<String>::deserialize(deserializer)?;
    if items.iter().any(|item| item.trim().is_empty()) {
        return Err(Error::custom("an entry is empty"));
    }
    Ok(items.iter().map(|item| item.trim().into()).collect())
}
