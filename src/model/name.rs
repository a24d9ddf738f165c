//! Text taken from profiled processes.

use serde::{Deserialize, Deserializer, Serialize};
use std::fmt::{self, Write};
use std::ops::Deref;
use std::sync::Arc;

/// A name that is valid UTF-8 and holds nothing that moves a cursor or reorders a line: such
/// bytes read `\xNN`. A format still escapes its own syntax, such as `;` or `<`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Name(Arc<str>);

impl Name {
    /// Escapes arbitrary bytes. Escaping a name again leaves it as it is.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        if let Ok(text) = str::from_utf8(bytes)
            && text.chars().all(is_inert)
        {
            return Self(text.into());
        }
        let mut text = String::with_capacity(bytes.len());
        let escape = |text: &mut String, bytes: &[u8]| {
            for byte in bytes {
                let _ = write!(text, "\\x{byte:02x}");
            }
        };
        for chunk in bytes.utf8_chunks() {
            for c in chunk.valid().chars() {
                if is_inert(c) {
                    text.push(c);
                } else {
                    escape(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
            escape(&mut text, chunk.invalid());
        }
        Self(text.into())
    }

    /// Reads a C string out of a fixed field, ignoring what lies after the first NUL.
    pub fn from_c_field(field: &[u8]) -> Self {
        Self::from_bytes(field.split(|&byte| byte == 0).next().unwrap_or_default())
    }
}

fn is_inert(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self::from_bytes(text.as_bytes())
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A file is no more trusted than a process, so what it holds is escaped too.
impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from(String::deserialize(deserializer)?.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn invalid_bytes_and_escapes_are_spelled_out() {
        assert_eq!(&*Name::from_bytes(b"a\xff\x1b[2J\n\xc3"), r"a\xff\x1b[2J\x0a\xc3");
        assert_eq!(&*Name::from("größe"), "größe");
    }

    #[test]
    fn a_shorter_name_leaves_no_bytes_of_the_longer_one() {
        assert_eq!(&*Name::from_c_field(b"ab\0ger-name\0"), "ab");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_bytes_become_inert_and_stay_so(bytes: Vec<u8>) {
            let name = Name::from_bytes(&bytes);
            prop_assert!(!name.chars().any(char::is_control));
            prop_assert_eq!(Name::from(&*name), name);
        }
    }
}
