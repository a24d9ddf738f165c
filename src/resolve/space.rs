//! The code in an address space.
//!
//! Nobody tells us of an unmapping, and nothing runs where nothing is mapped. So a space only
//! grows, and forked processes share one, each adding what it maps, until a new mapping
//! contradicts an old one.

use crate::capture::Generation;
use crate::model::Mapping;
use crate::runtime::Runtime;
use crate::symbols::Binary;
use crate::unwind::Code;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// One executable mapping.
#[derive(Clone)]
pub struct Region {
    pub mapping: Arc<Mapping>,
    /// `None` for anonymous memory.
    pub binary: Option<Arc<Binary>>,
}

impl Region {
    /// Whether an address that lies in both regions means the same in each.
    fn agrees_with(&self, other: &Self) -> bool {
        let bias = |region: &Self| region.mapping.start.wrapping_sub(region.mapping.file_offset);
        match (&self.mapping.module, &other.mapping.module) {
            (a, b) if a.is_anonymous() || b.is_anonymous() => a.is_anonymous() && b.is_anonymous(),
            (a, b) if a.build_id.is_some() => a.build_id == b.build_id && bias(self) == bias(other),
            _ => {
                let id = |region: &Self| region.binary.as_ref().map(|binary| binary.id());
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
        Self { mapping, binary: self.binary.clone() }
    }
}

#[derive(Clone, Default)]
pub struct Space {
    /// `None` until the exec that makes it is complete.
    pub generation: Option<Generation>,
    pub runtime: Option<Runtime>,
    /// By start. No two overlap.
    regions: BTreeMap<u64, Region>,
}

impl Space {
    pub fn region_at(&self, address: u64) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        (address < region.mapping.end).then_some(region)
    }

    pub fn code_at(&self, address: u64) -> Code<'_> {
        let Some(region) = self.region_at(address) else { return Code::Unmapped };
        match &region.binary {
            Some(binary) => Code::File { binary, file_offset: region.file_offset(address) },
            None => Code::Anonymous,
        }
    }

    fn overlapping(&self, new: &Region) -> impl Iterator<Item = &Region> + use<'_> {
        let Mapping { start, end, .. } = *new.mapping;
        let before_end = self.regions.range(..end).rev().map(|(_, region)| region);
        before_end.take_while(move |region| region.mapping.end > start)
    }

    pub fn is_contradicted_by(&self, new: &Region) -> bool {
        self.overlapping(new).any(|old| !old.agrees_with(new))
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
        let covered: Vec<Region> = self.overlapping(&new).cloned().collect();
        if let [old] = &covered[..]
            && (old.mapping.start <= start && end <= old.mapping.end && old.agrees_with(&new))
        {
            return;
        }
        for old in covered {
            self.regions.remove(&old.mapping.start);
            for rest in [old.mapping.start..start, end..old.mapping.end] {
                if !rest.is_empty() {
                    self.regions.insert(rest.start, old.cut_to(rest));
                }
            }
        }
        self.regions.insert(start, new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BuildId, Module};
    use proptest::prelude::*;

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
                let region = Region { mapping, binary: None };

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
