//! One `Arc` and one number for equal values.

use crate::model::{Cgroup, Numbering, Object, Stack, Thread};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

/// How many copies of known values are remembered by address, and so kept alive.
const MAX_COPIES: usize = 16384;

/// A value that can be interned.
pub trait Digest: Eq + Hash {
    /// Equal for equal values.
    fn digest(&self) -> u64 {
        FxBuildHasher.hash_one(self)
    }
}

impl Digest for Thread {}
impl Digest for Cgroup {}
impl Digest for Object {}

impl Digest for Stack {
    /// Names and paths are long, and nearly always follow from the addresses.
    fn digest(&self) -> u64 {
        let mut hasher = FxHasher::default();
        for frame in self.kernel.iter().chain(&self.user) {
            hasher.write_u64(frame.address);
            frame.symbols.last().map(|symbol| symbol.name.len()).hash(&mut hasher);
        }
        self.user.first().hash(&mut hasher);
        hasher.finish()
    }
}

/// Numbers values, looking at their contents only when it meets a new `Arc`.
pub struct Interner<T> {
    values: Vec<Arc<T>>,
    by_digest: FxHashMap<u64, SmallVec<[u32; 2]>>,
    /// The addresses of `values` and `copies`.
    by_address: FxHashMap<usize, u32>,
    copies: Vec<Arc<T>>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        let (by_digest, by_address) = Default::default();
        Self { values: Vec::new(), by_digest, by_address, copies: Vec::new() }
    }
}

impl<T: Digest> Interner<T> {
    /// The number of all values equal to this one.
    pub fn id(&mut self, value: &Arc<T>) -> u32 {
        if let Some(&id) = self.by_address.get(&address(value)) {
            return id;
        }
        let alike = self.by_digest.entry(value.digest()).or_default();
        let id = if let Some(&id) = alike.iter().find(|&&id| self.values[id as usize] == *value) {
            if self.copies.len() >= MAX_COPIES {
                for copy in self.copies.drain(..) {
                    self.by_address.remove(&address(&copy));
                }
            }
            self.copies.push(value.clone());
            id
        } else {
            let id = self.values.len() as u32;
            alike.push(id);
            self.values.push(value.clone());
            id
        };
        self.by_address.insert(address(value), id);
        id
    }

    /// The first `Arc` that was seen with this value.
    pub fn shared(&mut self, value: &Arc<T>) -> Arc<T> {
        let id = self.id(value);
        self.values[id as usize].clone()
    }
}

/// One for each kind of value that a wait refers to.
#[derive(Default)]
pub struct Interners {
    pub threads: Interner<Thread>,
    pub cgroups: Interner<Cgroup>,
    pub stacks: Interner<Stack>,
    pub objects: Interner<Object>,
}

impl Numbering for Interners {
    fn thread(&mut self, thread: &Arc<Thread>) -> usize {
        self.threads.id(thread) as usize
    }

    fn cgroup(&mut self, cgroup: &Arc<Cgroup>) -> usize {
        self.cgroups.id(cgroup) as usize
    }

    fn stack(&mut self, stack: &Arc<Stack>) -> usize {
        self.stacks.id(stack) as usize
    }

    fn object(&mut self, object: &Arc<Object>) -> usize {
        self.objects.id(object) as usize
    }
}

/// What identifies a shared value while it lives.
pub fn address<T>(value: &Arc<T>) -> usize {
    Arc::as_ptr(value) as usize
}
