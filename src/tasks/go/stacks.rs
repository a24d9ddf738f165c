//! Walks copies of goroutines' stacks by the sizes of their frames, and names them.

use super::objects::Clue;
use crate::model::{Ending, Frame, Mapping, Name, Stack, Symbol};
use crate::symbols::GoTable;
use crate::tasks::memory::word_at;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub const MAX_FRAMES: usize = 256;
/// A cache with more entries than this drops those that are not in use.
const CACHED: usize = 1024;

/// What is known of one address.
#[derive(Clone)]
struct Site {
    frame: Arc<Frame>,
    size: usize,
    is_root: bool,
    /// Its caller was interrupted, so the address above it is no return address.
    is_injected: bool,
}

/// A stack that has been met before.
pub struct Known {
    pub stack: Arc<Stack>,
    pub clue: Clue,
}

/// The names of one process's code.
pub struct Stacks {
    mapping: Arc<Mapping>,
    bias: u64,
    sites: FxHashMap<(u64, bool), Option<Site>>,
    /// By state, addresses, and whether they reach the root.
    known: FxHashMap<(Name, Vec<u64>, bool), Known>,
    /// By where they start and were created. False while it is only a wrapper's name.
    kinds: FxHashMap<(u64, u64), (Name, bool)>,
    limit: usize,
}

impl Stacks {
    pub fn new(mapping: Arc<Mapping>, bias: u64) -> Self {
        let (sites, known, kinds) = Default::default();
        Self { mapping, bias, sites, known, kinds, limit: CACHED }
    }

    /// Keeps the caches within twice of what is in use.
    pub fn prune(&mut self) {
        if self.known.len() + self.sites.len() + self.kinds.len() > self.limit {
            self.known.retain(|_, known| Arc::strong_count(&known.stack) > 1);
            self.sites
                .retain(|_, site| site.as_ref().is_some_and(|it| Arc::strong_count(&it.frame) > 1));
            if self.kinds.len() > CACHED {
                self.kinds.clear();
            }
            self.limit = CACHED + 2 * (self.known.len() + self.sites.len() + self.kinds.len());
        }
    }

    fn site(&mut self, table: &GoTable, address: u64, is_return: bool) -> Option<&Site> {
        let find = || {
            let linked = address.wrapping_sub(self.bias);
            let function = table.function(linked)?;
            let symbols =
                function.symbols(linked - u64::from(is_return && linked > function.entry))?;
            let name = &**symbols.last().map(|symbol| &symbol.name)?;
            Some(Site {
                size: function.frame_size(linked)? as usize,
                is_root: name == "runtime.goexit",
                is_injected: matches!(name, "runtime.asyncPreempt" | "runtime.sigpanic"),
                frame: Arc::new(Frame::native(address, Some(self.mapping.clone()), symbols.into())),
            })
        };
        self.sites.entry((address, is_return)).or_insert_with(find).as_ref()
    }

    /// The stack of which `copy` begins at the stack pointer. `state` becomes its innermost symbol.
    pub fn walk(&mut self, table: &GoTable, state: &Name, pc: u64, copy: &[u8]) -> &mut Known {
        let (mut addresses, mut is_whole) = (Vec::with_capacity(16), false);
        let (mut next, mut offset, mut is_return) = (Some(pc), 0, true);
        while let Some(address) = next.filter(|_| addresses.len() < MAX_FRAMES) {
            let Some(site) = self.site(table, address, is_return) else { break };
            if site.is_root {
                is_whole = true;
                break;
            }
            addresses.push(address);
            (next, is_return) = (word_at(copy, offset + site.size), !site.is_injected);
            offset += site.size + 8;
        }
        self.intern(table, (state.clone(), addresses, is_whole))
    }

    /// All that is known of a goroutine whose stack cannot be had: the function that it began in.
    pub fn root_only(&mut self, table: &GoTable, state: &Name, start: u64) -> Arc<Stack> {
        self.intern(table, (state.clone(), vec![start], true)).stack.clone()
    }

    fn intern(&mut self, table: &GoTable, key: (Name, Vec<u64>, bool)) -> &mut Known {
        let (mut user, mut is_return) = (Vec::new(), true);
        if !self.known.contains_key(&key) {
            for &address in &key.1 {
                let Some(site) = self.site(table, address, is_return) else { break };
                user.push(site.frame.clone());
                is_return = !site.is_injected;
            }
        }
        self.known.entry(key).or_insert_with_key(|(state, _, is_whole)| {
            if let Some(innermost) = user.first_mut() {
                let state =
                    Symbol { name: format!("[{state}]")[..].into(), file: None, line: None };
                let symbols =
                    [state].into_iter().chain(innermost.symbols.iter().cloned()).collect();
                *innermost = Arc::new(Frame { symbols, ..Frame::clone(innermost) });
            }
            let ending = if *is_whole { Ending::Complete } else { Ending::Truncated };
            let stack = Arc::new(Stack { kernel: Vec::new(), user, ending });
            Known { clue: Clue::of(state, &stack), stack }
        })
    }

    /// `main.worker from main.main`: the function that a goroutine runs, and the one that started it.
    pub fn kind(
        &mut self,
        table: &GoTable,
        start: u64,
        created_at: u64,
        stack: Option<&Stack>,
    ) -> Name {
        let stack = stack.filter(|stack| stack.ending == Ending::Complete);
        match self.kinds.get(&(start, created_at)) {
            Some((name, is_final)) if *is_final || stack.is_none() => return name.clone(),
            _ => {}
        }
        let function = table.function(start.wrapping_sub(self.bias));
        let own = function.as_ref().and_then(|it| it.name()).unwrap_or_else(|| "[unknown]".into());
        // The compiler wraps a `go` statement that has arguments in a function of its own.
        let is_runtime = own.starts_with("runtime.") && !own.contains(".gowrap");
        let is_main = &*own == "runtime.main";
        let is_wrapper = !is_runtime && function.is_some_and(|it| it.is_special());
        let outermost =
            stack.iter().flat_map(|it| it.user.iter().rev().flat_map(|it| it.symbols.iter().rev()));
        let inner =
            outermost.map(|it| &it.name).nth(1).filter(|it| is_wrapper && !it.starts_with('['));
        let creator = self.site(table, created_at, true).and_then(|it| it.frame.symbols.last());
        let name = match (inner.unwrap_or(&own), creator) {
            _ if is_main => "main.main".into(),
            (name, Some(creator)) => format!("{name} from {}", creator.name)[..].into(),
            (name, None) => name.clone(),
        };
        self.kinds.insert((start, created_at), (name.clone(), !is_wrapper || inner.is_some()));
        name
    }
}
