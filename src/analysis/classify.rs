//! Applies the rules to one wait at a time.

use super::frames::{is_installed, symbol_label};
use super::intern::address;
use super::rules::{Rule, RuleId, canonical};
use super::{Class, Reason, Rules, Site, Verdict};
use crate::model::{Ending, Frame, Language, Name, Stack, State, Symbol, Wait};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// How many entries a cache holds before it starts afresh.
const CACHED: usize = 16384;
/// How many names a cache holds before it starts afresh.
const CACHED_NAMES: usize = 65536;
/// How many of the program's own frames make a site.
const SITE_FRAMES: usize = 4;

/// The blocked or the run-queue time of a wait.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub class: Class,
    pub duration: Duration,
    /// The wait's count in its first part, zero in the second.
    pub count: u64,
}

/// Gives waits their reasons and verdicts, in bounded memory.
///
/// It sees one wait at a time. A [`Profile`](super::Profile) revises verdicts by who waits for whom.
#[derive(Default)]
pub struct Classifier {
    rules: Rules,
    kernel_names: FxHashMap<Name, Arc<[RuleId]>>,
    user_names: FxHashMap<Name, (Arc<[RuleId]>, bool)>,
    file_names: FxHashMap<Name, bool>,
    /// Keyed by address; the `Weak` beside the value keeps that from being reused.
    sites: FxHashMap<usize, (Weak<Stack>, Arc<Site>)>,
    classes: FxHashMap<(usize, Option<Name>), (Weak<Stack>, Class)>,
}

/// A kernel function on a stack, and a rule that names it.
struct KernelMatch<'a> {
    rule: RuleId,
    function: &'a Name,
    /// How many frames lie further in.
    depth: usize,
}

/// A user function on a stack.
struct Function {
    symbol: Symbol,
    named: bool,
    interpreted: bool,
    plumbing: bool,
    /// It belongs to a package that the application uses.
    installed: bool,
    rules: Arc<[RuleId]>,
}

impl Classifier {
    /// A classifier that follows `rules`.
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// The class of a wait's first part: its blocked time, or all of it if it never blocked.
    pub fn classify(&mut self, wait: &Wait) -> Class {
        if wait.state == State::Runnable {
            return self.classify_runqueue(wait);
        }
        let mut class = self.by_frames(wait);
        match wait.state {
            // A rule can tell a frozen cgroup from a debugger.
            State::Stopped if class.reason == Reason::Stopped => {}
            State::Stopped => class.overrule(Reason::Stopped, Verdict::Stall, "the task state"),
            State::Idle if class.verdict == Verdict::Unclear => {
                class.overrule(class.reason, Verdict::Idle, "the task state");
            }
            _ if class.verdict != Verdict::Unclear => {}
            // io_uring's wait for completions is accounted as I/O wait too.
            _ if wait.iowait && class.reason == Reason::Other => {
                class.overrule(Reason::Disk, Verdict::Stall, "the kernel's I/O wait flag");
            }
            State::Uninterruptible if !wait.stack.user.is_empty() => {
                class.verdict = Verdict::Stall;
                class.evidence = Some("the task state");
            }
            _ => class.go_by_turn(wait),
        }
        class
    }

    /// The class of a wait's run-queue time.
    pub fn classify_runqueue(&mut self, wait: &Wait) -> Class {
        let reason = match wait.state {
            _ if wait.throttled => Reason::Throttled,
            State::Runnable => Reason::Preempted,
            _ => Reason::Runqueue,
        };
        let (evidence, site) = (Some("it was ready to run"), self.site(&wait.stack));
        Class { reason, verdict: Verdict::Stall, frame: None, evidence, what: None, site }
    }

    /// The class of running time.
    pub fn classify_running(&mut self, stack: &Arc<Stack>) -> Class {
        let (reason, verdict, site) = (Reason::Running, Verdict::Running, self.site(stack));
        Class { reason, verdict, frame: None, evidence: None, what: None, site }
    }

    /// Splits a wait into one or two parts, whose durations and counts add up to its own.
    pub fn parts(&mut self, wait: &Wait) -> SmallVec<[Part; 2]> {
        let (first, second) = split(wait);
        let mut parts =
            smallvec![Part { class: self.classify(wait), duration: first, count: wait.count }];
        if !second.is_zero() {
            parts.push(Part { class: self.classify_runqueue(wait), duration: second, count: 0 });
        }
        parts
    }

    /// Where a stack stands in the program's own code.
    pub fn site(&mut self, stack: &Arc<Stack>) -> Arc<Site> {
        let key = address(stack);
        if let Some((_, site)) = self.sites.get(&key) {
            return site.clone();
        }
        let site = Arc::new(site_of(&self.functions(stack), stack.ending));
        remember_stack(&mut self.sites, key, stack, site)
    }

    fn by_frames(&mut self, wait: &Wait) -> Class {
        let key = (address(&wait.stack), wait.primitive.clone());
        if let Some((_, class)) = self.classes.get(&key) {
            return class.clone();
        }
        let kernel = self.kernel_matches(wait);
        let functions = self.functions(&wait.stack);
        let mut class = Class {
            reason: Reason::Other,
            verdict: Verdict::Unclear,
            frame: None,
            evidence: None,
            what: None,
            site: self.site(&wait.stack),
        };
        for table in 0..self.rules.table_count() {
            self.apply_table(table, &kernel, &functions, &mut class);
        }
        remember_stack(&mut self.classes, key, &wait.stack, class)
    }

    fn apply_table(
        &self,
        table: usize,
        kernel: &[KernelMatch],
        functions: &[Function],
        class: &mut Class,
    ) {
        // Only this table's own verdict binds it, so that it can overrule earlier tables.
        let mut decided = None;
        let mut apply = |id: RuleId, frame: &Name, depth: usize| {
            let rule = self.rules.get(id);
            let fits = id.table == table
                && (rule.when.is_empty() || rule.when.contains(&class.reason))
                && rule.may_follow(class.frame.as_deref())
                && rule.depth.is_none_or(|most| depth <= most)
                && (decided.is_none() || decided == rule.verdict);
            if fits {
                class.apply(rule, frame);
                decided = rule.verdict;
            }
            fits
        };
        kernel.iter().find(|found| apply(found.rule, found.function, found.depth));
        // Native and interpreted frames each count their own kind.
        let mut depths = [0, 0];
        for function in functions {
            let depth = &mut depths[usize::from(function.interpreted)];
            function.rules.iter().find(|&&id| apply(id, &function.symbol.name, *depth));
            *depth += usize::from(function.interpreted || !function.plumbing);
        }
    }

    /// In the order of the rules.
    fn kernel_matches<'a>(&mut self, wait: &'a Wait) -> Vec<KernelMatch<'a>> {
        // The primitive adds nothing to a depth, since an open wait lacks it.
        let mut functions = Vec::from_iter(wait.primitive.iter().map(|name| (name, 0)));
        for (depth, frame) in wait.stack.kernel.iter().enumerate() {
            functions.extend(frame.symbols.iter().map(|symbol| (&symbol.name, depth)));
        }
        let mut matches = Vec::new();
        for (function, depth) in functions {
            let rules = self.kernel_rules(function);
            matches.extend(rules.iter().map(|&rule| KernelMatch { rule, function, depth }));
        }
        matches.sort_by_key(|found| found.rule);
        matches
    }

    fn kernel_rules(&mut self, name: &Name) -> Arc<[RuleId]> {
        self.kernel_names.get(name).cloned().unwrap_or_else(|| {
            let rules = self.rules.naming_kernel(name).into();
            remember(&mut self.kernel_names, CACHED_NAMES, name.clone(), rules)
        })
    }

    fn functions(&mut self, stack: &Stack) -> Vec<Function> {
        let mut functions = Vec::with_capacity(stack.user.len());
        for frame in &stack.user {
            let library = self.is_in_library(frame);
            let named = !frame.symbols.is_empty();
            let placeholder = (!named).then(|| Symbol {
                name: frame.placeholder().as_str().into(),
                file: None,
                line: None,
            });
            let interpreted = frame.is_interpreted();
            for mut symbol in frame.symbols.iter().cloned().chain(placeholder) {
                let name = &name_in_rules(&symbol, frame.language.as_ref());
                let (rules, plumbing) = self.user_names.get(name).cloned().unwrap_or_else(|| {
                    let plumbing = named && self.rules.is_plumbing(name);
                    let known = (self.rules.naming_user(name).into(), plumbing);
                    remember(&mut self.user_names, CACHED_NAMES, name.clone(), known)
                });
                if interpreted {
                    // One function waits for different things on different lines.
                    (symbol.name, symbol.line) = (symbol_label(&symbol, true)[..].into(), None);
                }
                let (plumbing, installed) = (plumbing || library, is_installed(frame, &symbol));
                functions.push(Function { symbol, named, interpreted, plumbing, installed, rules });
            }
        }
        functions
    }

    fn is_in_library(&mut self, frame: &Frame) -> bool {
        let Some(mapping) = &frame.mapping else { return false };
        let name = mapping.module.file_name();
        self.file_names.get(&name).copied().unwrap_or_else(|| {
            let library = self.rules.is_library(&name);
            remember(&mut self.file_names, CACHED_NAMES, name, library)
        })
    }
}

impl Class {
    fn apply(&mut self, rule: &Rule, frame: &Name) {
        if rule.what.is_some() || rule.reason.is_some_and(|reason| reason != self.reason) {
            self.what = rule.what.clone();
        }
        self.reason = rule.reason.unwrap_or(self.reason);
        self.verdict = rule.verdict.unwrap_or(self.verdict);
        self.frame = Some(frame.clone());
    }

    fn overrule(&mut self, reason: Reason, verdict: Verdict, evidence: &'static str) {
        (self.reason, self.verdict) = (reason, verdict);
        (self.evidence, self.what) = (Some(evidence), None);
    }
}

/// The durations of a wait's first part and of the run-queue time after it.
pub(super) fn split(wait: &Wait) -> (Duration, Duration) {
    let after = if wait.state == State::Runnable { Duration::ZERO } else { wait.runqueue };
    let after = after.min(wait.duration);
    (wait.duration - after, after)
}

/// An interpreted frame goes by its language, its file's directory and name, and its function.
fn name_in_rules(symbol: &Symbol, language: Option<&Language>) -> Name {
    let Some(Language(language)) = language else { return symbol.name.clone() };
    let path = symbol.file.as_deref().unwrap_or_default();
    let cut = path.rmatch_indices('/').nth(1).filter(|_| !has_scheme(path));
    let tail = cut.map_or(path, |(slash, _)| &path[slash + 1..]);
    format!("{language}:{tail}:{}", symbol.name).as_str().into()
}

/// Whether it is no file's path but a module's name, such as `node:internal/fs/utils`.
fn has_scheme(path: &str) -> bool {
    let is_word = |text: &str| text.bytes().all(|byte| byte.is_ascii_lowercase());
    path.split_once(':').is_some_and(|(scheme, rest)| is_word(scheme) && !rest.starts_with('/'))
}

fn site_of(functions: &[Function], ending: Ending) -> Site {
    // To a script, the interpreter is plumbing, and so is its standard library if there is more.
    let scripted = functions.iter().any(|function| function.interpreted);
    let has_own = functions.iter().any(|function| function.interpreted && !function.plumbing);
    let is_own = move |function: &&Function| match scripted {
        true => function.interpreted && !(function.plumbing && has_own),
        false => !function.plumbing,
    };
    let own = || functions.iter().filter(is_own);
    let depth = (ending == Ending::Complete).then(|| own().count());
    let symbols = |functions: &mut dyn Iterator<Item = &Function>| {
        let mut symbols: Vec<_> = functions.take(64).map(|it| &it.symbol).collect();
        symbols.dedup_by_key(|symbol| &symbol.name);
        symbols.into_iter().take(SITE_FRAMES).cloned().collect()
    };
    if own().next().is_none() {
        // A runtime's own thread: show it from the first frame that a rule knows.
        let known = functions.iter().position(|function| !function.rules.is_empty());
        let mut rest = functions[known.unwrap_or(0)..].iter().filter(|function| function.named);
        return Site { call: None, frames: symbols(&mut rest), application: None, depth };
    }
    // Exported names say more than the offsets between them, unless there are hardly any.
    let named_only = own().filter(|function| function.named).count() > 1;
    let frames = symbols(&mut own().filter(|function| function.named || !named_only));
    let inner = functions.iter().take_while(|it| it.plumbing && !is_own(it)).filter(|it| it.named);
    let library = functions.iter().take_while(|it| !is_own(it)).filter(|it| it.interpreted).last();
    let call = library.map(|function| function.symbol.name.clone());
    // A method that calls its runtime directly has another way in for each way to compile it.
    let is_direct = functions.iter().find(|it| !it.plumbing).is_some_and(|it| it.interpreted);
    let known = inner.clone().filter(|it| is_direct && !it.rules.is_empty()).last();
    let native = known.or_else(|| inner.last());
    let call = call.or_else(|| Some(canonical(&native?.symbol.name).as_str().into()));
    let application = own().find(|it| it.named && !it.installed).map(|it| it.symbol.clone());
    Site { call, frames, application, depth }
}

/// Stacks that are gone make room before the cache grows.
fn remember_stack<K: Hash + Eq, V: Clone>(
    cache: &mut FxHashMap<K, (Weak<Stack>, V)>,
    key: K,
    stack: &Arc<Stack>,
    value: V,
) -> V {
    if cache.len() == cache.capacity() {
        cache.retain(|_, (stack, _)| stack.strong_count() > 0);
        cache.reserve(cache.len() / 2);
    }
    remember(cache, CACHED, key, (Arc::downgrade(stack), value)).1
}

fn remember<K: Hash + Eq, V: Clone>(
    cache: &mut FxHashMap<K, V>,
    most: usize,
    key: K,
    value: V,
) -> V {
    if cache.len() >= most {
        cache.clear();
    }
    cache.insert(key, value.clone());
    value
}
