//! Decides which symbol, if any, each address belongs to.

use std::ops::Range;

/// A symbol in code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub start: u64,
    /// Without a size: how far it can reach at most.
    pub end: u64,
    pub has_size: bool,
    /// Among aliases, the lowest is shown.
    pub rank: u32,
    /// Where its name is.
    pub name: u32,
}

/// Ranks aliases: exported before internal, `read` before `__read`, `open` before `open64`.
pub fn rank(name: &[u8], is_exported: bool) -> u32 {
    let underscores = name.iter().take(255).take_while(|&&byte| byte == b'_').count() as u32;
    u32::from(!is_exported) << 24 | underscores << 16 | name.len().min(0xffff) as u32
}

/// Sorted, disjoint ranges and their names.
///
/// A symbol with a size covers just that, less the symbols nested in it. One without covers what
/// no other does, up to the next symbol or the next of the sorted `other_starts`: functions that
/// are known to begin there, named or not.
pub fn flatten(mut symbols: Vec<Candidate>, other_starts: &[u64]) -> Vec<(Range<u64>, u32)> {
    symbols
        .sort_unstable_by_key(|symbol| (symbol.start, !symbol.has_size, symbol.rank, symbol.name));
    symbols.dedup_by(|alias, shown| {
        let is_alias = alias.start == shown.start;
        if is_alias && alias.has_size == shown.has_size {
            shown.end = shown.end.max(alias.end);
        }
        is_alias
    });
    let mut ranges = Vec::with_capacity(symbols.len());
    // The symbols with a size that reach past the current address, the innermost last.
    let mut around: Vec<&Candidate> = Vec::new();
    for (index, symbol) in symbols.iter().enumerate() {
        let next = symbols.get(index + 1).map_or(u64::MAX, |next| next.start);
        let mut at = symbol.start;
        if symbol.has_size {
            around.push(symbol);
        } else if around.is_empty() {
            let other = other_starts.get(other_starts.partition_point(|&start| start <= at));
            let end = symbol.end.min(next).min(other.copied().unwrap_or(u64::MAX));
            ranges.extend((at < end).then_some((at..end, symbol.name)));
        }
        while let Some(inner) = around.last() {
            let end = inner.end.min(next);
            if at < end {
                ranges.push((at..end, inner.name));
                at = end;
            }
            if inner.end > next {
                break;
            }
            around.pop();
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_public_name_ranks_first() {
        assert!(rank(b"read", true) < rank(b"__read", true));
        assert!(rank(b"open", true) < rank(b"open64", true));
        assert!(rank(b"__libc_start_main", true) < rank(b"start", false));
    }

    /// The rule, spelled out for one address.
    fn owner(symbols: &[Candidate], other_starts: &[u64], address: u64) -> Option<u32> {
        let begun = || symbols.iter().filter(|symbol| symbol.start <= address);
        let inner = begun().filter(|s| s.has_size && address < s.end).max_by_key(|s| s.start);
        let label = begun().max_by_key(|symbol| symbol.start).filter(|label| {
            let is_nested = begun().any(|s| s.has_size && label.start < s.end);
            let is_cut = other_starts.iter().any(|&start| label.start < start && start <= address);
            address < label.end && !is_nested && !is_cut
        });
        inner.or(label).map(|symbol| symbol.name)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_address_takes_the_name_of_a_neighbour(
            shapes in prop::collection::btree_map(0..60u64, (0..20u64, any::<bool>()), 0..12),
            other_starts in prop::collection::btree_set(0..80u64, 0..5),
        ) {
            let symbols: Vec<_> = shapes
                .into_iter()
                .map(|(start, (size, has_size))| {
                    Candidate { start, end: start + size, has_size, rank: 0, name: start as u32 }
                })
                .collect();
            let other_starts = Vec::from_iter(other_starts);
            let ranges = flatten(symbols.clone(), &other_starts);
            prop_assert!(ranges.windows(2).all(|pair| pair[0].0.end <= pair[1].0.start));
            for address in 0..80 {
                let found = ranges.iter().find(|(range, _)| range.contains(&address));
                prop_assert_eq!(found.map(|found| found.1), owner(&symbols, &other_starts, address));
            }
        }
    }
}
