//! Text from the kernel, from profiled processes and from users.

use super::file_of;
use crate::analysis::{Classifier, Filter, Rules};
use crate::daemon::baseline::Baseline;
use crate::daemon::metrics::identity::Identity;
use crate::daemon::when::{self, When};
use crate::history::Past;
use crate::model::{Frame, Name, Pid, Stack, Symbol, Timestamp};
use crate::render::{Format, Options};
use crate::symbols::kernel::{Part, Table, parse_modules};
use crate::symbols::{names, perf_map};
use crate::target::{self, proc_maps};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Taken for each kind of text in turn. A parser soon gives up on the text of another.
pub fn text(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let first_number = |line: &str| u64::from_str_radix(line.split(' ').next()?, 16).ok();
    let addresses: Vec<_> = text.lines().filter_map(first_number).take(8).collect();

    proc_maps::lines(Pid(1), Timestamp(0), input).for_each(drop);
    target::fuzz(input);
    parse_modules(&text);
    for table in [Part::Core, Part::Modules].map(|part| Table::parse(input, part)) {
        addresses.iter().for_each(|&address| drop(table.function(address, &(0..u64::MAX))));
    }

    // A perf map grows, and is then written anew.
    let (file, mut index) = (file_of(&[]), perf_map::Index::default());
    let (head, tail) = input.split_at(input.len() / 2);
    for contents in [head, input, tail] {
        file.set_len(contents.len() as u64).unwrap();
        file.write_all_at(contents, 0).unwrap();
        index.update(&file);
        addresses.iter().for_each(|&address| drop(index.find(&file, address)));
    }

    let name = Name::from_bytes(input);
    assert!(!name.contains(char::is_control));
    Identity::of(&name);

    let function = names::function(&text);
    if let Ok(rules) = Rules::default().extended(&text) {
        let frame = |name| {
            let symbols = [Symbol { name, file: None, line: None }].into();
            Arc::new(Frame::interpreted(crate::model::Language("py".into()), symbols))
        };
        let user = [function, "pthread_cond_wait".into(), "<a::B as C>::f".into()].map(frame);
        Classifier::new(rules).site(&Arc::new(Stack { user: user.into(), ..Stack::default() }));
    }
}

/// The kinds of value that the daemon's routes take.
#[derive(clap::Args)]
struct Query {
    #[arg(long)]
    since: Option<When>,
    #[arg(long)]
    until: Option<When>,
    #[arg(long)]
    baseline: Option<Baseline>,
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    filter: Filter,
}

/// `KEY=VALUE&…`, with the escapes of a URL already undone.
pub fn query(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let pairs = text.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let pairs = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let Ok(Query { since, until, baseline, .. }) = crate::daemon::query::parse(pairs) else {
        return;
    };
    // The clocks went forward an hour before this.
    let zone = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let now = "2026-03-29T02:00:00Z".parse::<jiff::Timestamp>().unwrap().to_zoned_datetime(zone);
    let Ok(range) = when::window(since, until, &now) else { return };
    assert!(range.start <= range.end);
    let past = Past { directory: "/".into(), range };
    if let Ok(Some(Past { range, .. })) = baseline.unwrap_or_default().of(&past, &now) {
        assert!(range.start <= range.end);
        // The message for a window without history names both ends.
        let _ = [range.start, range.end].map(crate::render::units::date_and_time);
    }
}
