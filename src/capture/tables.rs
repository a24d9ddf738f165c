//! The tables that user space fills for the kernel: recipes, generations and interpreters.
//!
//! The recipes are set-associative caches in shared memory. Nothing is ever deleted there.
//! Generations are never reused, so old recipes match nothing, and one that is displaced while in
//! use costs one more stack copy.

use super::event::{Generation, mix};
use super::feedback::{Feedback, Generations, Interpreters, Recipes};
use super::load::Loaded;
use super::shared::Words;
use super::skeleton::{Shared, c};
use super::walkers::Walkers;
use crate::model::Pid;
use crate::runtime::Found;
use crate::unwind::{Base, Lesson, Reach, Recipe};
use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const BLOCK_BYTES: u64 = c::limit::RANGE_BLOCK_BYTES.0 as u64;
/// How many blocks on either side of an address are taught along with it.
const BLOCKS_AROUND: u64 = 2;

pub fn feedback(Loaded { maps, programs, walkers, .. }: &Loaded) -> Result<Feedback> {
    let places = || Cache::new(&maps.recipes, c::limit::RECIPE_WAYS);
    let ranges = Cache::new(&maps.range_recipes, c::limit::RANGE_WAYS)?;
    let runtimes = MapHandle::try_from(&maps.runtimes)?;
    Ok(Feedback {
        recipes: Box::new(RecipeTables { places: places()?, ranges }),
        generations: Box::new(GenerationTable(MapHandle::try_from(&maps.generations)?)),
        interpreters: Box::new(RuntimeTable {
            runtimes,
            hints: places()?,
            walkers: walkers.clone(),
        }),
        code_sizes: Box::new(programs.code_size.clone()),
    })
}

struct Cache {
    words: Words,
    ways: usize,
    stored: u64,
}

impl Cache {
    fn new(map: &MapHandle, ways: c::limit) -> Result<Self> {
        Ok(Self { words: Words::map(map)?, ways: ways.0 as usize, stored: 0 })
    }

    /// Stores a word under `key`, in the set that `hash` chooses.
    fn store(&mut self, hash: u64, key: u64, word: u64) {
        let slots = self.words.as_chunks::<2>().0;
        let set = (hash % (slots.len() / self.ways) as u64) as usize;
        let slots = &slots[set * self.ways..][..self.ways];
        let holding = |key| {
            slots.iter().find(|[check, value]| check.load(Relaxed) ^ value.load(Relaxed) == key)
        };
        self.stored += 1;
        let victim = &slots[mix(key, self.stored) as usize % self.ways];
        let [check, value] = holding(key).or_else(|| holding(0)).unwrap_or(victim);
        value.store(word, Relaxed);
        check.store(key ^ word, Relaxed);
    }
}

struct RecipeTables {
    places: Cache,
    ranges: Cache,
}

impl RecipeTables {
    /// As `find_range_recipe` in src/bpf/walk.h.
    fn store_range(&mut self, generation: Generation, block: u64, bytes: (u64, u64), recipe: u64) {
        let hash = mix(generation.0, block);
        self.ranges.store(hash, hash & !0xffff | bytes.0 << 8 | bytes.1, recipe);
    }
}

impl Recipes for RecipeTables {
    fn learn(&mut self, generation: Generation, lesson: &Lesson, anywhere: bool) {
        let (address, recipe) = (lesson.address, encode(lesson.recipe));
        match &lesson.reach {
            Reach::Return if anywhere => self.store_range(generation, !address, (0, 0), recipe),
            Reach::Range(range) if anywhere => {
                let (own, last_byte) = (address / BLOCK_BYTES, range.end - 1);
                let first = (range.start / BLOCK_BYTES).max(own.saturating_sub(BLOCKS_AROUND));
                for block in first..=(last_byte / BLOCK_BYTES).min(own + BLOCKS_AROUND) {
                    let start = block * BLOCK_BYTES;
                    let from = range.start.saturating_sub(start);
                    let to = (last_byte - start).min(BLOCK_BYTES - 1);
                    self.store_range(generation, block, (from, to), recipe);
                }
            }
            _ => {
                let key = mix(generation.0, address);
                self.places.store(key, key, recipe);
            }
        }
    }
}

fn encode(recipe: Recipe) -> u64 {
    let field = |bytes: u32, shift: c::recipe_layout| u64::from(bytes / 8) << shift.0;
    let (kind, fields) = match recipe {
        Recipe::Signal => (c::recipe_kind::RECIPE_SIGNAL, 0),
        Recipe::Outermost => (c::recipe_kind::RECIPE_OUTERMOST, 0),
        Recipe::DeadEnd => (c::recipe_kind::RECIPE_DEAD_END, 0),
        Recipe::Step { base, offset, saved_fp, saved_return } => (
            match base {
                Base::StackPointer => c::recipe_kind::RECIPE_FROM_SP,
                Base::FramePointer => c::recipe_kind::RECIPE_FROM_FP,
                Base::PresumedFramePointer => c::recipe_kind::RECIPE_FROM_PRESUMED_FP,
                Base::FramePointerElsewhere => c::recipe_kind::RECIPE_FROM_FP_ELSEWHERE,
            },
            field(offset, c::recipe_layout::RECIPE_OFFSET_SHIFT)
                | field(saved_fp.unwrap_or(0), c::recipe_layout::RECIPE_FP_SHIFT)
                | field(saved_return.unwrap_or(0), c::recipe_layout::RECIPE_RETURN_SHIFT),
        ),
    };
    u64::from(kind.0) | fields
}

struct GenerationTable(MapHandle);

impl Generations for GenerationTable {
    fn reassign(&mut self, pid: Pid, born_with: Generation, to: Option<Generation>) -> Result<()> {
        let key = c::generation_key { born_with: born_with.0, pid: pid.0.into() };
        match to {
            Some(to) => self.0.update(key.bytes(), &to.0.to_ne_bytes(), MapFlags::ANY)?,
            None => self.0.delete(key.bytes())?,
        }
        Ok(())
    }
}

struct RuntimeTable {
    runtimes: MapHandle,
    /// They share the table of the recipes for places.
    hints: Cache,
    walkers: Arc<Walkers>,
}

impl Interpreters for RuntimeTable {
    fn announce(&mut self, generation: Generation, found: &Found) -> Result<()> {
        let walker = u64::from(self.walkers.index_of(found.runtime));
        let entry = [&walker.to_ne_bytes()[..], &found.interpreter.for_the_kernel()].concat();
        let entry = c::runtime::read(&entry);
        Ok(self.runtimes.update(&generation.0.to_ne_bytes(), entry.bytes(), MapFlags::ANY)?)
    }

    fn withdraw(&mut self, generation: Generation) {
        // It only frees an entry.
        let _ = self.runtimes.delete(&generation.0.to_ne_bytes());
    }

    fn hint(&mut self, generation: Generation, pid: Pid, hints: &[(u64, u64)]) {
        let (process, most) = (mix(generation.0, pid.0.into()), c::hint_layout::HINTS.0.into());
        for thread in hints.chunk_by(|a, b| a.0 == b.0) {
            for (index, &(thread_pointer, word)) in (0..most).zip(thread) {
                let page = thread_pointer >> c::hint_layout::HINT_PAGE_SHIFT.0;
                let key = mix(process, page * most + index);
                self.hints.store(key, key, word);
            }
        }
    }
}
