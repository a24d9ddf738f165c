//! How much code processes have mapped, which the kernel tells without any lock of theirs.

use super::event::{AddressSpace, mix};
use super::feedback::CodeSizes;
use super::programs::{keep, run_once};
use super::skeleton::{OffcpuSkel, c};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const AT_ONCE: usize = c::limit::SPACES_AT_ONCE.0 as usize;

#[derive(Clone)]
pub struct CodeSize(Arc<Shared>);

struct Shared {
    count: OwnedFd,
    hash: OwnedFd,
    /// See [`CodeSizes::rest`].
    resting: Mutex<Option<Vec<(AddressSpace, u32)>>>,
}

impl CodeSize {
    pub fn new(skeleton: &OffcpuSkel) -> std::io::Result<Self> {
        let programs = &skeleton.progs;
        let (count, hash) = (keep(&programs.count_code_pages)?, keep(&programs.hash_code_pages)?);
        Ok(Self(Arc::new(Shared { count, hash, resting: Mutex::default() })))
    }

    /// Whether a tick would find nothing to do.
    pub fn is_at_rest(&self) -> bool {
        self.resting().as_ref().is_some_and(|sizes| self.doubtful(sizes).is_empty())
    }

    fn resting(&self) -> MutexGuard<'_, Option<Vec<(AddressSpace, u32)>>> {
        self.0.resting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CodeSizes for CodeSize {
    fn of(&self, space: AddressSpace) -> Option<u32> {
        run_once(&self.0.count, &[space.0])
    }

    fn doubtful(&self, sizes: &[(AddressSpace, u32)]) -> Vec<usize> {
        let mut positions = Vec::new();
        for (group, first) in sizes.chunks(AT_ONCE).zip((0..).step_by(AT_ONCE)) {
            let filled: [_; AT_ONCE] = std::array::from_fn(|at| group[at % group.len()]);
            let expected = filled.iter().fold(0, |hash, &(_, size)| mix(hash, size.into())) as u32;
            if run_once(&self.0.hash, &filled.map(|(space, _)| space.0)) != Some(expected) {
                positions.extend(first..first + group.len());
            }
        }
        positions
    }

    fn rest(&self, sizes: Option<Vec<(AddressSpace, u32)>>) {
        *self.resting() = sizes;
    }
}
