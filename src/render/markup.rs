//! Text inside HTML and XML.

use std::fmt::{self, Write};

/// Prints as character data that is safe between tags and in a quoted attribute.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            '\n' => f.write_char(c),
            // XML allows these nowhere, not even as references.
            '\0'..'\x20' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn escaped_text_has_no_markup_and_reads_back(text in "[<>&\"'#;0-9a-zé ]*") {
            let escaped = Escaped(&text).to_string();
            prop_assert!(!escaped.contains(['<', '>', '"', '\'']));
            let references =
                [("&#60;", "<"), ("&#62;", ">"), ("&#34;", "\""), ("&#39;", "'"), ("&#38;", "&")];
            let read = references.iter().fold(escaped, |text, (from, to)| text.replace(from, to));
            prop_assert_eq!(read, text);
        }
    }
}
