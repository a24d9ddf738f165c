//! Process or thread ids in one argument.

use std::str::FromStr;

/// At least one id. Commas or white space part them, so the output of `pgrep` or `pidof` fits.
#[derive(Clone, Debug, PartialEq)]
pub struct IdList(pub Vec<u32>);

impl IdList {
    /// The ids of a flag that was given several times.
    pub fn ids(lists: &[Self]) -> impl Iterator<Item = u32> {
        lists.iter().flat_map(|list| list.0.iter().copied())
    }
}

impl FromStr for IdList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut ids = Vec::new();
        let words = text.split(|c: char| c == ',' || c.is_whitespace());
        for word in words.filter(|word| !word.is_empty()) {
            let no_id = |_| format!("'{word}' is no id: give numbers, as `pgrep NAME` prints them");
            ids.push(word.parse().map_err(no_id)?);
        }
        // Taken as no target, an empty list would mean the whole machine.
        if ids.is_empty() {
            return Err("it holds no id: if it came from pgrep or pidof, nothing matched".into());
        }
        Ok(Self(ids))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn an_empty_list_and_a_name_are_refused() {
        for text in ["", " \n", ",", "nginx", "12 x", "-1", "4294967296"] {
            assert!(text.parse::<IdList>().is_err(), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn ids_come_back_whatever_parts_them(
            parts in prop::collection::vec((any::<u32>(), "[, \n\t]{1,3}"), 1..20),
        ) {
            let text: String = parts.iter().map(|(id, gap)| format!("{id}{gap}")).collect();
            let ids = parts.iter().map(|(id, _)| *id).collect();
            prop_assert_eq!(text.parse(), Ok(IdList(ids)));
        }
    }
}
