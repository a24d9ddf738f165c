//! A flame graph coloured by reason, as one SVG document.

pub mod flame;

use super::Options;
use super::palette::Colour;
use super::summary::{caveats, origin};
use super::tree::{CallTree, label};
use super::units::{counted, duration, percent};
use crate::analysis::{By, Profile, Reason, shown_frames};
use flame::{Flame, Weight};
use std::cmp::Reverse;
use std::io::{self, Write};
use std::ops::AddAssign;
use std::time::Duration;

/// Nanoseconds by `reason as usize`, and the number of waits.
#[derive(Clone, Copy, Default)]
struct Waited {
    nanos: [u64; Reason::ALL.len()],
    count: u64,
}

impl Waited {
    fn time(&self) -> Duration {
        self.nanos.iter().copied().map(Duration::from_nanos).sum()
    }

    /// The reasons that have time, the longest first.
    fn reasons(&self) -> Vec<(Reason, Duration)> {
        let times = self.nanos.map(Duration::from_nanos);
        let mut reasons: Vec<_> = Reason::ALL.into_iter().zip(times).collect();
        reasons.retain(|(_, time)| !time.is_zero());
        reasons.sort_by_key(|&(_, time)| Reverse(time));
        reasons
    }
}

impl AddAssign for Waited {
    fn add_assign(&mut self, other: Self) {
        for (sum, nanos) in self.nanos.iter_mut().zip(other.nanos) {
            *sum = sum.saturating_add(nanos);
        }
        self.count = self.count.saturating_add(other.count);
    }
}

impl Weight for Waited {
    fn width(&self) -> f64 {
        self.nanos.iter().map(|&nanos| nanos as f64).sum()
    }

    fn colour(&self) -> Colour {
        match self.reasons().first() {
            Some(&(reason, time)) if time > self.time() / 2 => Colour::of(reason),
            _ => Colour::MIXED,
        }
    }

    fn describe(&self, all: &Self) -> String {
        let time = self.time();
        let share =
            |&(reason, part): &(Reason, _)| format!("{} {}", reason.name(), percent(part, time));
        let reasons: Vec<_> = self.reasons().iter().take(3).map(share).collect();
        let (share, waits) = (percent(time, all.time()), counted(self.count, "wait"));
        let waits = if matches!(self.reasons()[..], [(Reason::Running, _)]) {
            String::new()
        } else {
            format!(", {waits}")
        };
        format!("{:.6} s, {share} of all{waits}\n{}", time.as_secs_f64(), reasons.join(", "))
    }
}

/// Writes the stacks under their threads' names, and those under the key of `--by`.
pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let (mut tree, mut leaves, mut all) = (CallTree::new(), Vec::new(), Waited::default());
    for entry in &profile.entries {
        let key = options.heading(entry);
        let comm = (options.by != Some(By::Thread)).then(|| entry.thread.comm.to_string());
        let path = key.into_iter().chain(comm).map(label);
        let path = path.chain(shown_frames(&entry.stack, options.lines));
        let mut waited = Waited { count: entry.stats.count, ..Waited::default() };
        waited.nanos[entry.class.reason as usize] = super::timeline::nanos(entry.stats.time);
        leaves.push((tree.descend(CallTree::ROOT, path), waited));
        all += waited;
    }
    let legend = all.reasons().into_iter().map(|(reason, _)| (Colour::of(reason), reason.name()));
    let subtitle = [vec![origin(&profile.recording)], caveats(profile)].concat();
    let flame = Flame {
        title: format!("{} time: {}", profile.view.title(), duration(all.time())),
        subtitle: subtitle.join("; "),
        legend: legend.collect(),
        tree,
        leaves,
    };
    flame.write(out)
}
