//! Configuration, rules and tokens, as people's editors save them.

use anyhow::{Context, Result, ensure};
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use std::io::Read;
use std::path::Path;

const FILE_LIMIT: u64 = 1 << 20;

/// A small text file, in UTF-8 or, with its byte-order mark, UTF-16.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(FILE_LIMIT + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= FILE_LIMIT, "it is larger than 1 MiB; is it the right file?");
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text = text.filter(|text| !text.contains('\0'));
    let text = text.context("it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Parses TOML with any line ends, no-break spaces and booleans in any letter case. Also gives the
/// text that spans refer to, which has the same lines.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<(T, String)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // Word processors and web pages leave no-break spaces around keys and values.
    let spaces = Regex::new(r#"(?m)^[^"'\n]+|[^"'\n]+$"#)?;
    let text = spaces.replace_all(&text, |found: &Captures| found[0].replace('\u{a0}', " "));
    let booleans = Regex::new(r"(?im-u)^([\w.\s]+=[ \t]*)(true|false)\b")?;
    let lower = |found: &Captures| format!("{}{}", &found[1], found[2].to_lowercase());
    let text = booleans.replace_all(&text, lower).into_owned();
    Ok((toml::from_str(&text)?, text))
}
