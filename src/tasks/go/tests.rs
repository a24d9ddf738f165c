//! A process's memory may hold anything, and change between any two reads.

use super::layout::{NetFd, Sudog};
use super::objects::Clue;
use super::types::Types;
use super::*;
use crate::analysis::samples::stack;
use crate::model::{Object, Primitive};
use proptest::collection::vec;
use proptest::prelude::*;

/// Words from address zero on.
struct Words(Vec<u64>);

impl Memory for Words {
    fn gather(&self, extents: &[Extent]) -> Option<Vec<u8>> {
        let all: Vec<_> = self.0.iter().flat_map(|word| word.to_le_bytes()).collect();
        let parts =
            extents.iter().map(|&(at, size)| all.get(usize::try_from(at).ok()?..)?.get(..size));
        Some(parts.collect::<Option<Vec<_>>>()?.concat())
    }
}

/// Mostly small numbers and pointers into itself, so that reads lead somewhere.
fn memory() -> impl Strategy<Value = Vec<u64>> {
    vec(prop_oneof![(0..128u64).prop_map(|it| it * 8), 0..20u64, any::<u64>(), Just(u64::MAX)], 160)
}

fn layout() -> Layout {
    let [
        stack_low,
        stack_high,
        sp,
        pc,
        itself,
        syscall_sp,
        syscall_pc,
        status,
        id,
        reason,
        stints,
        created_at,
        starts_at,
        waiting,
    ] = std::array::from_fn(|index| 8 * index);
    Layout {
        list: 0,
        g: G {
            size: 112,
            stack_low,
            stack_high,
            sp,
            pc,
            itself,
            syscall_sp,
            syscall_pc,
            status,
            id,
            reason,
            stints,
            created_at,
            starts_at,
            waiting,
        },
        sudog: Some(Sudog {
            size: 32,
            g: 0,
            element: 8,
            next_of_select: 16,
            channel: 24,
            senders: Some(8),
        }),
        socket: Some(NetFd {
            size: 64,
            poller: 0,
            is_dialled: 8,
            network: 16,
            local: 32,
            remote: 48,
        }),
        reasons: Vec::new(),
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_field_lies_inside_its_struct_whatever_describes_it(size in 0..200u64, offset in prop_oneof![0..200u64, any::<u64>()], mut words in memory()) {
        // One link, to a pointer to a struct `a` with one field `b`.
        words[..2].copy_from_slice(&[64, u64::from_le_bytes(*b"\0\x02*a\0\x01b\0")]);
        words[8..15].copy_from_slice(&[8, 8, 0, 0, 0, 8, 128]);
        words[16..28].copy_from_slice(&[size, 0, 25 << 56, 0, 0, 0, 0, 200, 1, 12, 0, offset]);
        let memory = Words(words);
        let types = Types { memory: &memory, base: 0, links: (0, 1) };
        prop_assert_eq!(types.find("a").unwrap().offset("b"), (offset < size).then_some(offset as usize));
        prop_assert!(types.find("c").is_none());
    }

    #[test]
    fn noise_describes_no_type(words in memory(), base: u64, links: (u64, u64)) {
        let memory = Words(words);
        for (base, links) in [(base, links), (0, (0, links.1)), (0, (0, 40))] {
            prop_assert!(Types { memory: &memory, base, links }.find("runtime.g").is_none(), "found");
        }
    }

    #[test]
    fn only_what_points_back_at_a_goroutine_is_its_object(words in memory(), waiting in 0..1024u64, address in 0..128u64) {
        let (address, is_known) = (address * 8, words.contains(&(address * 8)));
        let (memory, frames) = (Words(words), stack("", "sync.(*Mutex).Lock net.(*conn).Read"));
        let parked = Parked { address, waiting: waiting & !7, stack: &memory.bytes(0, 256).unwrap() };
        for state in ["chan send", "select", "semacquire", "IO wait"] {
            let object = Clue::of(state, &frames).follow(&layout(), &memory, &parked);
            prop_assert!(is_known || object.is_none());
            if let (Some(object), "chan send") = (object, state) {
                let sudog = &memory.0[waiting as usize / 8..];
                prop_assert_eq!((sudog[0], object), (address, Object::Primitive { kind: Primitive::Send, address: sudog[3] }));
            }
        }
    }

    #[test]
    fn neighbours_read_together_are_as_if_read_alone(words in vec(any::<u64>(), 2000), places in vec(0..1980u64, 0..12)) {
        let (memory, g) = (Words(words), layout().g);
        let addresses: Vec<_> = places.into_iter().map(|place| place * 8).collect();
        let alone = addresses.iter().map(|&at| Glimpse::of(&g, at, &memory.bytes(at, g.size)?));
        let together = glimpses(&g, &memory, addresses.iter().copied()).unwrap();
        prop_assert!(together.iter().map(|it| Some(*it)).eq(alone));
        prop_assert!(together.iter().all(|it| it.extent().1 as u64 <= MAX_STACK));
    }
}
