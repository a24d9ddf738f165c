use super::*;
use crate::runtime::outside::Memory;
use crate::runtime::testing::tangled_memory;
use proptest::prelude::*;

#[test]
fn only_known_versions_have_a_layout() {
    for version in ["3.0.7", "3.5.0", "4.1.0", "3.1", "3.1.x", "300.1.0", ""] {
        assert!(layout::of(version).is_none(), "{version}");
    }
    assert_eq!(layout::of("3.4.11").unwrap().0.version().unwrap(), "3.4");
}

/// The table of ranks for these positions, by counting them afresh for each of its fields.
fn ranks_of(begins: &[bool]) -> Vec<u8> {
    let count = |from: usize, to: usize| begins[from..to].iter().filter(|&&it| it).count() as u64;
    let pack = |bits: usize, values: &mut dyn Iterator<Item = u64>| {
        values.enumerate().map(|(index, value)| value << (index * bits)).sum::<u64>()
    };
    let first = (0..6).map(|word| pack(7, &mut (1..=9).map(|n| count(0, word * 9 + n))));
    let mut words: Vec<_> = first.collect();
    for block in (54..begins.len()).step_by(512) {
        words.push(count(0, block));
        words.push(pack(9, &mut (1..8).map(|word| count(block, block + word * 64))));
        let bits = begins[block..block + 512].chunks(64);
        words.extend(bits.map(|bits| pack(1, &mut bits.iter().map(|&bit| bit.into()))));
    }
    words.into_iter().flat_map(u64::to_le_bytes).collect()
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_rank_counts_the_entries_that_have_begun(
        begins in prop::collection::vec(any::<bool>(), 54 + 2 * 512),
        position in 0usize..54 + 2 * 512,
    ) {
        let table = ranks_of(&begins);
        let read = |at: u64, size| table.iter().skip(at as usize).take(size).copied().collect();
        let begun = begins[..=position].iter().filter(|&&it| it).count() as u64;
        prop_assert_eq!(objects::rank_of(Memory(&read), 0, position as u64), Some(begun));
    }

    #[test]
    fn any_memory_ends_a_walk_within_its_limit(
        version in prop::sample::select(vec!["3.1.0", "3.3.0"]),
        mut memory in tangled_memory(vec![5, 7, 0x2005, 0xa007, 4, 0x20, 0x5555_0001]),
    ) {
        // The context at 8 is its own thread and native thread, and its frames start at zero.
        for (at, word) in [(1, 0u64), (2, (1 << 17) + 128), (3, 1 << 20), (6, 8), (7, 8)] {
            memory[at * 8..][..8].copy_from_slice(&word.to_le_bytes());
        }
        prop_assert!(outside::fuzz(&layout::of(version).unwrap().0, &memory) <= 16);
    }
}
