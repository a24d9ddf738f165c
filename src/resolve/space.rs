//! The code in an address space.
//!
//! Nobody tells us of an unmapping, and nothing runs where nothing is mapped. So a space only
//! grows, and forked processes share one, each adding what it maps, until a new mapping
//! contradicts an old one.

use crate::capture::{Generation, Mapped};
use crate::model::{Mapping, Pid, Timestamp};
use crate::runtime::Found;
use crate::symbols::{Identity, KnownBinary};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A JIT can go on mapping new addresses for ever. Beyond this many anonymous regions, those that
/// no file lies between become one.
const MAX_ANONYMOUS: usize = 4096;

/// One executable mapping.
#[derive(Clone)]
pub struct Region {
    pub mapping: Arc<Mapping>,
    /// `None` for anonymous memory.
    pub file: Option<Arc<RegionFile>>,
}

/// The file of a region, which need not be open.
pub struct RegionFile {
    pub known: Arc<KnownBinary>,
    pub identity: Identity,
}

impl Region {
    /// Whether an address that lies in both regions means the same in each.
    fn agrees_with(&self, other: &Self) -> bool {
        let bias = |region: &Self| region.mapping.start.wrapping_sub(region.mapping.file_offset);
        match (&self.mapping.module, &other.mapping.module) {
            (a, b) if a.is_anonymous() || b.is_anonymous() => a.is_anonymous() && b.is_anonymous(),
            (a, b) if a.build_id.is_some() => a.build_id == b.build_id && bias(self) == bias(other),
            _ => {
                let id = |region: &Self| region.file.as_ref().map(|file| file.known.id);
                id(self) == id(other) && bias(self) == bias(other)
            }
        }
    }

    pub fn file_offset(&self, address: u64) -> u64 {
        (address - self.mapping.start).wrapping_add(self.mapping.file_offset)
    }

    fn cut_to(&self, Range { start, end }: Range<u64>) -> Self {
        let (file_offset, module) = (self.file_offset(start), self.mapping.module.clone());
        let mapping = Arc::new(Mapping { start, end, file_offset, module });
        Self { mapping, file: self.file.clone() }
    }

    /// The event that would map its file.
    pub fn as_mapped(&self, pid: Pid, time: Timestamp) -> Option<Mapped> {
        let Mapping { start, end, file_offset, ref module } = *self.mapping;
        let (path, identity) = (module.path.clone(), self.file.as_ref()?.identity.clone());
        Some(Mapped { time, pid, range: start..end, file_offset, path, identity })
    }
}

#[derive(Clone, Default)]
pub struct Space {
    /// `None` until the exec that makes it is complete.
    pub generation: Option<Generation>,
    pub runtime: Option<Found>,
    /// By start. No two overlap.
    regions: BTreeMap<u64, Region>,
    /// How many anonymous regions have been added since they were last joined.
    anonymous: usize,
}

impl Space {
    pub fn of(generation: Generation) -> Self {
        Self { generation: Some(generation), ..Self::default() }
    }

    pub fn region_at(&self, address: u64) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        (address < region.mapping.end).then_some(region)
    }

    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Region> {
        let before_end = self.regions.range(..range.end).rev().map(|(_, region)| region);
        before_end.take_while(move |region| region.mapping.end > range.start)
    }

    /// The size of all its regions.
    pub fn bytes(&self) -> u64 {
        self.regions.values().map(|region| region.mapping.end - region.mapping.start).sum()
    }

    /// A region of a file that reaches into a range.
    pub fn file_within(&self, range: &Range<u64>) -> Option<&Region> {
        self.overlapping(range.clone()).find(|region| region.file.is_some())
    }

    pub fn is_contradicted_by(&self, new: &Region) -> bool {
        self.overlapping(new.mapping.start..new.mapping.end).any(|old| !old.agrees_with(new))
    }

    /// Whether one of its regions says all that this one does.
    pub fn has(&self, new: &Region) -> bool {
        let id = |region: &Region| region.file.as_ref().map(|file| file.known.id);
        self.region_at(new.mapping.start).is_some_and(|old| {
            new.mapping.end <= old.mapping.end && old.agrees_with(new) && id(old) == id(new)
        })
    }

    /// The code that `other` lacks, or in whose place it has other code.
    pub fn ranges_unlike(&self, other: &Self) -> Vec<Range<u64>> {
        let is_unlike = |own: &&Region| {
            other.region_at(own.mapping.start).is_none() || other.is_contradicted_by(own)
        };
        let unlike = self.regions.values().filter(is_unlike);
        unlike.map(|region| region.mapping.start..region.mapping.end).collect()
    }

    /// Adds a region in place of what it covers.
    pub fn insert(&mut self, new: Region) {
        let Mapping { start, end, .. } = *new.mapping;
        let covered: Vec<Region> = self.overlapping(start..end).cloned().collect();
        for old in covered {
            self.regions.remove(&old.mapping.start);
            for rest in [old.mapping.start..start, end..old.mapping.end] {
                if !rest.is_empty() {
                    self.regions.insert(rest.start, old.cut_to(rest));
                }
            }
        }
        self.anonymous += usize::from(new.mapping.module.is_anonymous());
        self.regions.insert(start, new);
        if self.anonymous > MAX_ANONYMOUS {
            self.join_anonymous();
        }
    }

    fn join_anonymous(&mut self) {
        let regions: Vec<_> = std::mem::take(&mut self.regions).into_values().collect();
        let both_anonymous = |a: &Region, b: &Region| {
            a.mapping.module.is_anonymous() && b.mapping.module.is_anonymous()
        };
        for run in regions.chunk_by(both_anonymous) {
            let (start, end) = (run[0].mapping.start, run[run.len() - 1].mapping.end);
            self.regions.insert(
                start,
                if run.len() > 1 { run[0].cut_to(start..end) } else { run[0].clone() },
            );
        }
        self.anonymous = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BuildId, Module};
    use proptest::prelude::*;

    #[test]
    fn endless_anonymous_code_takes_bounded_room_and_covers_no_file() {
        let region = |start, path: &str| {
            let module = Arc::new(Module { path: path.into(), build_id: None, segments: vec![] });
            let mapping = Mapping { start, end: start + 1, file_offset: start, module };
            Region { mapping: Arc::new(mapping), file: None }
        };
        let mut space = Space::default();
        space.insert(region(1001, "/lib"));
        (0..50_000).for_each(|index| space.insert(region(2 * index, Module::ANONYMOUS)));
        assert!(space.regions.len() <= MAX_ANONYMOUS + 3);
        let is_anonymous =
            |address| space.region_at(address).unwrap().mapping.module.is_anonymous();
        assert!((0..50_000).all(|index| is_anonymous(2 * index)) && !is_anonymous(1001));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_address_means_what_was_mapped_there_last(
            mapped in prop::collection::vec((0u64..40, 1u64..20, 0u64..3, 0u8..3), 0..20),
        ) {
            let (mut space, mut expected) = (Space::default(), [None; 60]);
            for (start, length, shift, file) in mapped {
                let build_id = Some(BuildId(vec![file]));
                let module = Arc::new(Module { path: "/lib".into(), build_id, segments: vec![] });
                let (end, file_offset) = (start + length, start + shift);
                let mapping = Arc::new(Mapping { start, end, file_offset, module });
                let region = Region { mapping, file: None };

                let mut changed = false;
                for address in start..end {
                    let meaning = (file, address + shift);
                    let old = expected[address as usize].replace(meaning);
                    changed |= old.is_some_and(|old| old != meaning);
                }
                prop_assert_eq!(space.is_contradicted_by(&region), changed);
                space.insert(region);
            }
            for (address, expected) in (0..).zip(expected) {
                let found = space.region_at(address).map(|region| {
                    let id = region.mapping.module.build_id.as_ref().unwrap();
                    (id.0[0], region.file_offset(address))
                });
                prop_assert_eq!(found, expected);
            }
        }
    }
}
