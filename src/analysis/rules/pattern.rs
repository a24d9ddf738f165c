//! Function names in a form that compilers and C libraries agree on, and patterns over them.

use serde::Deserialize;

/// A function name in which `*` stands for any text.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(String);

impl TryFrom<String> for Pattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = canonical(text.trim());
        if text.is_empty() { Err("a name must not be empty") } else { Ok(Self(text)) }
    }
}

impl Pattern {
    /// Whether it matches the whole of a [`canonical`] name.
    pub fn matches(&self, name: &str) -> bool {
        let Some((head, tail)) = self.0.split_once('*') else { return self.0 == name };
        let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
        let rest = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(last));
        rest.and_then(|rest| {
            middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
    }
}

/// Drops what differs between builds of one function: glibc's alias prefixes, symbol versions,
/// the suffixes of compiler clones, and generic arguments.
pub fn canonical(name: &str) -> String {
    const CLONES: [&str; 8] =
        ["@", ".isra", ".constprop", ".part.", ".cold", ".llvm.", ".abi0", " [clone"];
    let end = CLONES.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len());
    let mut name = name[..end].trim_start_matches('_');
    for alias in ["GI_", "libc_"] {
        name = name.strip_prefix(alias).unwrap_or(name).trim_start_matches('_');
    }
    without_generics(name)
}

/// `<a::B<T> as C>::f<U>` becomes `a::B::f`.
fn without_generics(name: &str) -> String {
    let mut plain = String::with_capacity(name.len());
    let mut depth = 0_usize;
    let name = name.strip_prefix('<').unwrap_or(name);
    for (at, c) in name.char_indices() {
        match c {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            ' ' if depth == 0 && name[at..].starts_with(" as ") => depth += 1,
            _ if depth == 0 => plain.push(c),
            _ => {}
        }
    }
    plain.truncate(plain.trim_end_matches("::").len());
    plain
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn builds_of_one_function_share_a_name() {
        for (built, plain) in [
            ("__GI___pthread_mutex_lock", "pthread_mutex_lock"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("__libc_recv", "recv"),
            ("do_poll.constprop.0", "do_poll"),
            ("runtime.futex.abi0", "runtime.futex"),
            ("runtime.park_m", "runtime.park_m"),
            ("<std::sync::Mutex<Vec<u8>>>::lock", "std::sync::Mutex::lock"),
            ("<a::B<T> as c::D<U>>::f::<V>", "a::B::f"),
        ] {
            assert_eq!(canonical(built), plain);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn patterns_match_as_their_regular_expressions_do(
            pattern in "[ab*]{1,6}", name in "[ab]{0,8}",
        ) {
            let regex = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            let pattern = Pattern::try_from(pattern).unwrap();
            prop_assert_eq!(pattern.matches(&name), regex.is_match(&name));
        }

        #[test]
        fn no_name_grows_or_panics(name in "[<>:_ asé@.]{0,12}") {
            prop_assert!(canonical(&name).len() <= name.len());
        }
    }
}
