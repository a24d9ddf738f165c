//! The values that a summary's rows refer to. Equal ones share an allocation.
//!
//! Each process has its code at other addresses, so a stack here has those of a made-up process, in
//! which every file lies at one place.

use crate::analysis::{Classifier, Rules};
use crate::model::{
    Cgroup, Ending, Frame, Mapping, Module, Name, Object, Stack, State, Thread, Wait, Waker,
};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

/// How many stacks and frames of the input are remembered by address, and so kept alive.
const REMEMBERED: usize = 8192;
/// The room that each file has among the made-up addresses, and how many places there are.
const FILE_ROOM: u64 = 1 << 32;
const PLACES: u64 = 1 << 14;
/// The numbers of user frames that a stack may be cut to.
const CUTS: [usize; 6] = [0, 4, 8, 16, 32, 64];

pub struct Shared<T>(FxHashSet<Arc<T>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(FxHashSet::default())
    }
}

impl<T: Eq + Hash + Clone> Shared<T> {
    pub fn of(&mut self, value: &T) -> Arc<T> {
        self.0.get(value).cloned().unwrap_or_else(|| {
            let new = Arc::new(value.clone());
            self.0.insert(new.clone());
            new
        })
    }

    fn forget_unused(&mut self) {
        self.0.retain(|value| Arc::strong_count(value) > 1);
    }
}

/// What has become of values, by their addresses. Each is kept alive.
type Memo<T, K = ()> = FxHashMap<(usize, K), (Arc<T>, Arc<T>)>;

#[derive(Default)]
pub struct Values {
    pub classifier: Classifier,
    pub threads: Shared<Thread>,
    pub cgroups: Shared<Cgroup>,
    pub objects: Shared<Object>,
    mappings: FxHashMap<Arc<Module>, Arc<Mapping>>,
    frames: Shared<Frame>,
    /// By the addresses of their frames.
    stacks: FxHashMap<(Vec<usize>, usize, Ending), Arc<Stack>>,
    seen_frames: Memo<Frame>,
    seen_stacks: Memo<Stack>,
    cuts: Memo<Stack, (Option<Name>, bool)>,
}

impl Values {
    pub fn new(rules: Rules) -> Self {
        Self { classifier: Classifier::new(rules), ..Self::default() }
    }

    /// Makes a wait refer to values of this set only.
    pub fn adopt(&mut self, wait: &mut Wait) {
        wait.cgroup = self.cgroups.of(&wait.cgroup);
        wait.stack = self.stack(&wait.stack);
        let (mut waking_thread, mut own_object) = (None, None);
        if let Some(Waker::Thread(waker)) = &mut wait.waker {
            waker.stack = self.stack(&waker.stack);
            waking_thread = Some(&mut waker.thread);
            if let Some(own) = &mut waker.meanwhile {
                own.stack = self.stack(&own.stack);
                own_object = own.object.as_mut();
            }
        }
        for thread in wait.rivals.iter_mut().chain([&mut wait.thread]).chain(waking_thread) {
            *thread = self.threads.of(thread);
        }
        for object in wait.object.iter_mut().chain(own_object) {
            *object = self.objects.of(object);
        }
    }

    /// The stack without frames.
    pub fn no_stack(&mut self) -> Arc<Stack> {
        self.share(Stack { ending: Ending::Truncated, ..Stack::default() })
    }

    /// A wait's stack without the outer frames that neither its reason nor its verdict rests on,
    /// nor its call site if that is to be kept.
    pub fn cut(&mut self, wait: &Wait, keep_site: bool) -> Arc<Stack> {
        let key = (Arc::as_ptr(&wait.stack).addr(), (wait.primitive.clone(), keep_site));
        if let Some((_, cut)) = self.cuts.get(&key) {
            return cut.clone();
        }
        let whole = &wait.stack;
        let gist = |this: &mut Self, stack: &Arc<Stack>| {
            // With this state, frames decide the most.
            let (stack, state) = (stack.clone(), State::Uninterruptible);
            let class =
                this.classifier.classify(&Wait { stack: stack.clone(), state, ..wait.clone() });
            let state = State::Interruptible;
            let by_frames =
                this.classifier.classify(&Wait { stack, state, object: None, ..wait.clone() });
            let site = keep_site.then(|| {
                (
                    class.site.call.clone(),
                    class.site.frames.first().cloned(),
                    class.site.application.clone(),
                )
            });
            (class.reason, class.verdict, by_frames.reason, by_frames.verdict, site)
        };
        let wanted = gist(self, whole);
        let cut = CUTS.into_iter().take_while(|&kept| kept < whole.user.len()).find_map(|kept| {
            let (kernel, user) = (whole.kernel.clone(), whole.user[..kept].to_vec());
            let cut = self.share(Stack { kernel, user, ending: Ending::Truncated });
            (gist(self, &cut) == wanted).then_some(cut)
        });
        let cut = cut.unwrap_or_else(|| whole.clone());
        remember(&mut self.cuts, key, whole, cut)
    }

    /// Lets go of what no row refers to.
    pub fn forget_unused(&mut self) {
        self.threads.forget_unused();
        self.cgroups.forget_unused();
        self.objects.forget_unused();
        self.stacks.retain(|_, stack| Arc::strong_count(stack) > 1);
        self.frames.forget_unused();
        self.mappings.retain(|_, mapping| Arc::strong_count(mapping) > 1);
    }

    pub fn stack(&mut self, stack: &Arc<Stack>) -> Arc<Stack> {
        let key = (Arc::as_ptr(stack).addr(), ());
        if let Some((_, known)) = self.seen_stacks.get(&key) {
            return known.clone();
        }
        let [kernel, user] = [&stack.kernel, &stack.user]
            .map(|frames| frames.iter().map(|frame| self.frame(frame)).collect());
        let shared = self.share(Stack { kernel, user, ending: stack.ending });
        remember(&mut self.seen_stacks, key, stack, shared)
    }

    fn share(&mut self, stack: Stack) -> Arc<Stack> {
        let frames = stack.kernel.iter().chain(&stack.user).map(|frame| Arc::as_ptr(frame).addr());
        let key = (frames.collect(), stack.kernel.len(), stack.ending);
        self.stacks.entry(key).or_insert_with(|| Arc::new(stack)).clone()
    }

    fn frame(&mut self, frame: &Arc<Frame>) -> Arc<Frame> {
        let key = (Arc::as_ptr(frame).addr(), ());
        if let Some((_, known)) = self.seen_frames.get(&key) {
            return known.clone();
        }
        let mut moved = Frame::clone(frame);
        if let (Some(mapping), Some(offset)) = (&frame.mapping, frame.file_offset()) {
            let mapping = self.mappings.entry(mapping.module.clone()).or_insert_with_key(place);
            // Generated code is told apart by its names alone.
            let offset = if mapping.module.is_anonymous() { 0 } else { offset };
            (moved.address, moved.mapping) =
                (mapping.start.wrapping_add(offset), Some(mapping.clone()));
        }
        let shared = self.frames.of(&moved);
        remember(&mut self.seen_frames, key, frame, shared)
    }
}

fn place(module: &Arc<Module>) -> Arc<Mapping> {
    let start = FILE_ROOM * (PLACES + FxBuildHasher.hash_one(module) % PLACES);
    Arc::new(Mapping { start, end: start + FILE_ROOM, file_offset: 0, module: module.clone() })
}

fn remember<T, K: Eq + Hash>(
    memo: &mut Memo<T, K>,
    key: (usize, K),
    from: &Arc<T>,
    to: Arc<T>,
) -> Arc<T> {
    if memo.len() >= REMEMBERED {
        memo.clear();
    }
    memo.insert(key, (from.clone(), to.clone()));
    to
}
