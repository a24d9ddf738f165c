//! Function names as people write them.

use crate::model::Name;
use cpp_demangle::DemangleOptions;
use std::fmt::{self, Write};

/// A symbol with a longer name is ignored.
pub const MAX_MANGLED: usize = 16 << 10;
/// Longer names are cut. Templates can demangle to megabytes.
const MAX_SHOWN: usize = 1024;

/// What compilers append to the parts and copies that they make of a function.
const SUFFIXES: [&str; 11] = [
    "__uniq",
    "abi0",
    "cfi",
    "cold",
    "constprop",
    "isra",
    "llvm",
    "localalias",
    "lto_priv",
    "part",
    "specialized",
];

/// Demangles, and drops parameters, hashes, symbol versions and compilers' suffixes.
pub fn function(symbol: &str) -> Name {
    let symbol = symbol
        .split_once('@')
        .filter(|(name, _)| !name.is_empty())
        .map_or(symbol, |(name, _)| name);
    // glibc calls its own functions by such aliases.
    let symbol = without_suffixes(symbol.strip_prefix("__GI_").unwrap_or(symbol));
    bounded(demangle(symbol).as_deref().unwrap_or(symbol).as_bytes())
}

/// Escapes text, and cuts it to a length fit for a report.
pub fn bounded(text: &[u8]) -> Name {
    if text.len() <= MAX_SHOWN {
        return Name::from_bytes(text);
    }
    Name::from_bytes(&[&text[..MAX_SHOWN], b"..."].concat())
}

fn without_suffixes(mut symbol: &str) -> &str {
    loop {
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let unnumbered = symbol.rsplit_once('.').filter(|(_, last)| is_number(last));
        match unnumbered.map_or(symbol, |(rest, _)| rest).rsplit_once('.') {
            Some((rest, suffix)) if !rest.is_empty() && SUFFIXES.contains(&suffix) => symbol = rest,
            _ => return symbol,
        }
    }
}

fn demangle(symbol: &str) -> Option<String> {
    if !(symbol.starts_with("_Z") || symbol.starts_with("_R")) || symbol.len() > MAX_MANGLED {
        return None;
    }
    let mut text = Bounded(String::new());
    let written = match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => write!(text, "{rust:#}"),
        Err(_) => {
            let options = DemangleOptions::new().no_params().no_return_type();
            cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut text, &options)
        }
    };
    (written.is_ok() || text.0.len() > MAX_SHOWN).then_some(text.0)
}

/// Stops the demangler once it has written more than will be shown.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_SHOWN { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, shown) in [
            ("_ZN13ObjectMonitor6EnterIEP10JavaThread", "ObjectMonitor::EnterI"),
            ("_ZN13ObjectMonitor6EnterIEP10JavaThread.part.0.cold", "ObjectMonitor::EnterI"),
            ("_ZN2ns4takeIiEET_S1_", "ns::take<int>"),
            ("_ZNKSt6vectorIiSaIiEE4sizeEv", "std::vector<int, std::allocator<int> >::size"),
            ("_ZN3std6thread5sleep17h0123456789abcdefE.llvm.12345", "std::thread::sleep"),
            ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("__GI___futex_abstimed_wait_cancelable64", "__futex_abstimed_wait_cancelable64"),
            ("finish_task_switch.isra.0", "finish_task_switch"),
            ("do_poll.constprop.0.isra.0", "do_poll"),
            ("runtime.futex.abi0", "runtime.futex"),
            ("main.main.func1.2", "main.main.func1.2"),
            ("_Znot_mangled", "_Znot_mangled"),
        ] {
            assert_eq!(&*function(symbol), shown);
        }
    }

    #[test]
    fn a_name_that_doubles_with_each_substitution_is_cut() {
        let doublings: String = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY"
            .chars()
            .map(|n| format!("S_IS{n}_S{n}_E"))
            .collect();
        let name = function(&format!("_Z1fI{doublings}Evv").replace("_Z1fI", "_Z1fI1a"));
        assert!(name.starts_with("f<a, f<a, a>") && name.ends_with("..."), "{name}");
        assert_eq!(name.len(), MAX_SHOWN + 3);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_symbol_gives_a_name(symbol in "(_ZN?|_R)?[0-9A-Za-z_.@$é]{1,40}") {
            prop_assert!(!function(&symbol).is_empty());
        }
    }
}
