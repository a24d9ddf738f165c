//! The words for threads, call sites and shares that findings and tables have in common.

use crate::analysis::{
    Moment, Share, Site, Stats, WakerGroup, interrupt_label, pool, symbol_label, thread_label,
};
use crate::model::{Ending, Interrupt, Stack, Thread};
use crate::render::style::clip;
use crate::render::units::{count, counted, duration, percent, time_of_day};
use std::time::Duration;

/// The most characters of one function's name in a call site.
pub const NAME_WIDTH: usize = 64;

/// Names some threads: `flusher/812 of db`, `8 threads of db (worker-*)`, `16 postgres processes`.
pub fn who(threads: &[&Thread]) -> String {
    let Some(first) = threads.first() else { return String::new() };
    let (number, process) = (count(threads.len() as u64), &first.process);
    let namesakes = threads.iter().all(|thread| thread.comm == *process);
    match threads {
        _ if first.is_tasks() => format!("goroutines of {process} ({})", pools(threads)),
        _ if threads.iter().any(|thread| thread.is_stand_in()) => match namesakes {
            true => format!("threads of {process}"),
            false => format!("threads of {process} ({})", pools(threads)),
        },
        [_] if namesakes => thread_label(first),
        [_] => format!("{} of {process}", thread_label(first)),
        _ if !namesakes => format!("{number} threads of {process} ({})", pools(threads)),
        _ if threads.iter().all(|t| t.pid.0 == t.tid.0) => format!("{number} {process} processes"),
        _ => format!("{number} threads of {process}"),
    }
}

/// A call site from the inside out: `fsync ← flush ← commit`.
pub fn site_label(site: &Site, stack: &Stack, lines: bool) -> String {
    let own = site.frames.iter().map(|symbol| symbol_label(symbol, lines));
    let mut names: Vec<_> = site.call.as_deref().map(Into::into).into_iter().chain(own).collect();
    if names.is_empty() {
        let kernel = stack.kernel.iter().filter_map(|frame| frame.symbols.last());
        names.extend(kernel.take(3).map(|symbol| symbol_label(symbol, false)));
    }
    if site.frames.is_empty() && (names.is_empty() || stack.ending != Ending::Complete) {
        names.extend(stack.ending.marker().map(Into::into));
    }
    names.iter().map(|name| clip(name, NAME_WIDTH)).collect::<Vec<_>>().join(" ← ")
}

/// `~` to stand before figures of these waits, if a hundredth or more of their time is estimated.
pub fn about(stats: &Stats) -> &'static str {
    if stats.estimated > stats.time / 100 { "~" } else { "" }
}

/// The length of the longest of some waits, after a `~` if it is an estimate.
pub fn longest_length(longest: Moment) -> String {
    format!("{}{}", if longest.estimated { "~" } else { "" }, duration(longest.length))
}

/// The count, p99 and longest of some waits.
pub fn lengths(stats: &Stats) -> String {
    if stats.occurrences() == 0 && stats.samples > 0 {
        let oldest = stats.longest.map(|it| format!(", one for {} or more", duration(it.length)));
        return counted(stats.samples, "sample") + &oldest.unwrap_or_default();
    }
    let about = about(stats);
    let mut parts = vec![format!("{about}{}", count(stats.occurrences()))];
    let Some(longest) = stats.longest else { return parts.remove(0) };
    if stats.unfinished >= stats.time {
        return format!("not ended, after {} or more", duration(longest.length));
    }
    if let Some(p99) = stats.quantile(0.99).filter(|_| stats.occurrences() > 1) {
        parts.push(format!("p99 {about}{}", duration(p99)));
    }
    let when = match longest {
        Moment { estimated: true, .. } => String::new(),
        Moment { open: true, end, .. } => format!(" not ended at {}", time_of_day(end)),
        Moment { end, .. } => format!(" until {}", time_of_day(end)),
    };
    parts.push(format!("longest {}{when}", longest_length(longest)));
    parts.join(", ")
}

/// Names a group of wakers, and where they stood.
pub fn waker_label(group: &WakerGroup, lines: bool) -> String {
    match group {
        WakerGroup::Interrupt(Interrupt::Other) => "an interrupt".to_owned(),
        WakerGroup::Interrupt(source) => format!("a {} interrupt", interrupt_label(*source)),
        WakerGroup::Threads { threads, stack, .. } if stack.user.is_empty() => {
            format!("{} (outside the recording, or in the kernel)", pool_of(threads))
        }
        WakerGroup::Threads { threads, site, stack } => {
            format!("{} in {}", pool_of(threads), site_label(site, stack, lines))
        }
    }
}

/// A shorter [`who`]: `flusher/812`, `worker-* ×8`.
pub fn pool_of(threads: &[&Thread]) -> String {
    match threads {
        [one] => thread_label(one),
        _ => format!("{} ×{}", pools(threads), threads.len()),
    }
}

/// The first two names that the threads have, without their serial numbers.
fn pools(threads: &[&Thread]) -> String {
    let mut names: Vec<String> = Vec::new();
    for thread in threads {
        let numbered = |other: &&Thread| pool(&other.comm) == pool(&thread.comm);
        if names.len() == 3 {
            names[2] = "…".to_owned();
            break;
        }
        if names.iter().any(|name| pool(name.trim_end_matches('*')) == pool(&thread.comm)) {
            continue;
        }
        let vary = threads.iter().copied().filter(numbered).any(|other| other.comm != thread.comm);
        names.push(if vary { format!("{}*", pool(&thread.comm)) } else { thread.comm.to_string() });
    }
    names.join(", ")
}

/// The one or two largest shares, and how many others there are.
pub fn leaders<T>(shares: &[Share<T>], total: Duration, label: impl Fn(&T) -> String) -> String {
    let named = shares.iter().enumerate().take(2);
    let named = named.filter(|(rank, share)| *rank == 0 || share.time >= total / 10);
    let mut parts: Vec<_> = named.map(|(_, s)| qualified(label(&s.of), s.time, total)).collect();
    if shares[0].time < total - total / 10 && shares.len() > parts.len() {
        parts.push(counted((shares.len() - parts.len()) as u64, "other"));
    }
    parts.join(", ")
}

/// Puts a share before a label, unless it is nearly all.
pub fn qualified(label: String, part: Duration, total: Duration) -> String {
    if part >= total - total / 10 { label } else { format!("({}) {label}", percent(part, total)) }
}

/// A share from 0 to 1, to the nearest five points, since it is an estimate.
pub fn rounded(share: f64) -> String {
    match (share * 20.0).round() * 5.0 {
        0.0 => "<3%".to_owned(),
        points => format!("{points}%"),
    }
}

/// `a`, `a and b`, `a, b and 3 more`.
pub fn some_of<T: ToString>(names: impl IntoIterator<Item = T>) -> String {
    match &names.into_iter().map(|name| name.to_string().trim().to_owned()).collect::<Vec<_>>()[..]
    {
        [] => String::new(),
        [one] => one.clone(),
        [one, two] => format!("{one} and {two}"),
        [one, two, more @ ..] => format!("{one}, {two} and {} more", count(more.len() as u64)),
    }
}
