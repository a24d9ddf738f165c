//! Which waits of goroutines are findings by themselves, when no client is seen to wait for them.

use crate::analysis::{Graph, Node, Reason, Verdict, bars, ratio, total};
use crate::model::TaskState;

/// So many goroutines must wait at a time. In a program that answers its clients, the second.
const CROWD: f64 = 0.5;
const CROWD_IF_ANSWERING: f64 = 2.0;

impl Graph<'_> {
    pub(in crate::analysis) fn are_goroutines_a_finding(&self, node: &Node) -> bool {
        let (first, mean) = (node.entries[0], ratio(node.stats.time, self.length));
        if node.growth().is_some() {
            return true;
        }
        let kinds = node.threads();
        let all = total(
            kinds
                .iter()
                .filter_map(|it| self.budgets.of(it.of.tid))
                .map(|it| it.time_where(|_| true)),
        );
        let is_answering = self.is_answering(first);
        let is_crowd = mean >= if is_answering { CROWD_IF_ANSWERING } else { CROWD };
        // The thread that makes a call tells more of it.
        if node.class().verdict != Verdict::Stall
            || !is_crowd
            || first.task_state() == Some(TaskState::InCall)
        {
            return false;
        }
        match node.class().reason {
            Reason::Lock => true,
            Reason::Runqueue | Reason::Preempted => mean >= 2.0 * CROWD,
            // A generator is always ahead of those who take from it.
            Reason::Condvar if mean < CROWD_IF_ANSWERING => {
                !node.edges.is_empty()
                    && node.stats.longest.is_none_or(|it| it.length < self.length / 2)
            }
            Reason::Condvar => !node.edges.is_empty() || !is_answering,
            // Watches and long polls wait for replies by design.
            _ => !is_answering && ratio(node.stats.time, all) >= bars::STALL,
        }
    }
}
