//! Applies a filter, and tells why if it leaves nothing.

use super::{Class, Filter};
use crate::model::{Cgroup, Stack, Thread};

/// A filter that remembers what it has let through.
pub struct Sieve {
    filter: Filter,
    /// The filter's conditions that no wait has met yet, each under its flags.
    unmet: Vec<(String, Filter)>,
    has_seen: bool,
    has_kept: bool,
}

impl Sieve {
    pub fn new(filter: &Filter) -> Self {
        Self {
            filter: filter.clone(),
            unmet: filter.conditions(),
            has_seen: false,
            has_kept: false,
        }
    }

    /// As [`Filter::keeps`].
    pub fn keeps(
        &mut self,
        thread: &Thread,
        cgroup: &Cgroup,
        stack: &Stack,
        class: &Class,
    ) -> bool {
        self.unmet.retain(|(_, condition)| !condition.keeps(thread, cgroup, stack, class));
        let kept = self.filter.keeps(thread, cgroup, stack, class);
        self.has_seen = true;
        self.has_kept |= kept;
        kept
    }

    /// Whether it has been asked about any wait.
    pub fn has_seen(&self) -> bool {
        self.has_seen
    }

    /// If there were waits and none passed, a clause that names the flags to blame.
    pub fn why_empty(&self) -> Option<String> {
        if self.has_kept || !self.has_seen {
            return None;
        }
        let flags_of = |conditions: &[(String, Filter)]| -> Vec<String> {
            conditions.iter().map(|(flags, _)| flags.clone()).collect()
        };
        let blamed = if self.unmet.is_empty() {
            format!("{} at once", flags_of(&self.filter.conditions()).join(" and "))
        } else {
            flags_of(&self.unmet).join(" or ")
        };
        Some(format!("no wait passes the filters: none matches {blamed}"))
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::samples::{profile, stack, thread, wait};
    use crate::analysis::{Filter, IdList};

    fn why_empty(filter: Filter) -> Option<String> {
        let stack = stack("do_nanosleep", "main");
        let mut profile =
            profile([(1, "a"), (2, "b")].map(|(tid, name)| wait(&thread(tid, name), &stack, 5)));
        profile.filter(&filter);
        profile.why_empty.map(|why| why.replace("no wait passes the filters: none matches ", ""))
    }

    #[test]
    fn only_the_flags_that_match_nothing_are_blamed() {
        let filter = |tids: &[u32], comm: &str| Filter {
            tids: vec![IdList(tids.to_vec())],
            comms: vec![comm.into()],
            ..Filter::default()
        };
        assert_eq!(why_empty(filter(&[1], "a")), None);
        assert_eq!(why_empty(filter(&[1], "c\n")).unwrap(), r"--comm c\x0a");
        assert_eq!(why_empty(filter(&[3, 4], "c")).unwrap(), "--tid 3,4 or --comm c");
        assert_eq!(why_empty(filter(&[1], "b")).unwrap(), "--tid 1 and --comm b at once");
    }
}
