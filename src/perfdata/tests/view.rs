//! What other readers make of our files, with the linux-perf-data crate standing in for perf.

use super::arbitrary::{plain_drain, plain_wait, updates};
use super::{waits, written};
use crate::model::{Delivery, Life, LifeEvent, Pid, Tid, Timestamp, Update, Wait};
use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use proptest::prelude::*;
use std::collections::{BTreeMap, HashMap};
use std::io::Cursor;
use std::ops::Range;
use std::time::Duration;

/// A thread's ids and name, and its user frames as `path+offset`.
type Sampled = (u32, u32, String, Vec<String>);

pub struct Seen {
    place: Sampled,
    time: u64,
    period: u64,
}

/// The samples of a file, resolved by the records before them.
pub fn replay(bytes: &[u8]) -> Vec<Seen> {
    let PerfFileReader { mut perf_file, mut record_iter } =
        PerfFileReader::parse_file(Cursor::new(bytes)).unwrap();
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let mut names = HashMap::new();
    let mut maps: HashMap<i32, Vec<(Range<u64>, u64, String)>> = HashMap::new();
    let mut seen = Vec::new();
    while let Some(record) = record_iter.next_record(&mut perf_file).unwrap() {
        let PerfFileRecord::EventRecord { record, .. } = record else { continue };
        match record.parse().unwrap() {
            EventRecord::Comm(comm) => drop(names.insert(comm.tid, text(&comm.name.as_slice()))),
            EventRecord::Fork(task) | EventRecord::Exit(task) => {
                names.remove(&task.tid);
                if task.pid == task.tid {
                    maps.remove(&task.pid);
                }
            }
            EventRecord::Mmap2(map) => {
                let range = map.address..map.address + map.length;
                let path = text(&map.path.as_slice());
                maps.entry(map.pid).or_default().push((range, map.page_offset, path));
            }
            EventRecord::Sample(sample) => {
                let (pid, tid) = (sample.pid.unwrap(), sample.tid.unwrap());
                let chain = sample.callchain.unwrap();
                let user = (0..chain.len()).filter_map(|at| chain.get(at));
                let frames = user.filter(|address| (1..1 << 63).contains(address)).map(|address| {
                    let (range, offset, path) =
                        maps[&pid].iter().rfind(|map| map.0.contains(&address)).unwrap();
                    format!("{path}+{}", address - range.start + offset)
                });
                let place = (pid as u32, tid as u32, names[&tid].clone(), frames.collect());
                let (time, period) = (sample.timestamp.unwrap(), sample.period.unwrap());
                seen.push(Seen { place, time, period });
            }
            _ => {}
        }
    }
    seen
}

fn place(Wait { thread, stack, .. }: &Wait) -> Sampled {
    let frames = stack.user.iter().map(|frame| {
        let path = frame.mapping.as_ref().unwrap().module.path.display();
        format!("{path}+{}", frame.file_offset().unwrap())
    });
    let frames = frames.chain(stack.ending.marker().map(|marker| format!("{marker}+0")));
    (thread.pid.0, thread.tid.0, thread.comm.to_string(), frames.collect())
}

fn totals(periods: impl Iterator<Item = (Sampled, u64)>) -> BTreeMap<Sampled, u64> {
    let mut totals = BTreeMap::new();
    periods.for_each(|(place, period)| *totals.entry(place).or_default() += period);
    totals
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn samples_resolve_rightly_whatever_is_renamed_remapped_or_reused(updates in updates()) {
        let seen = replay(&written(&updates));
        let expected = waits(&updates).map(|wait| (place(wait), wait.duration.as_nanos() as u64));
        prop_assert_eq!(totals(seen.into_iter().map(|s| (s.place, s.period))), totals(expected));
    }
}

#[test]
fn dumped_waits_of_one_stack_are_one_sample_and_direct_ones_stay_apart() {
    let dumped = plain_wait(1, 0, 2);
    let longer = Wait { longest: Duration::from_secs(1), time: Timestamp(2500), ..dumped.clone() };
    let direct = Wait { delivery: Delivery::Direct, ..dumped.clone() };
    let updates = [direct.clone(), direct, dumped, longer].map(Update::Wait);
    let seen: Vec<_> = replay(&written(&updates)).iter().map(|s| (s.time, s.period)).collect();
    assert_eq!(seen, [(2000, 1_000_000), (2000, 1_000_000), (2500, 2_000_000)]);
}

#[test]
fn a_sample_lies_within_its_threads_life_and_after_earlier_rounds() {
    let exit = Life { time: Timestamp(1500), pid: Pid(1), tid: Tid(1), event: LifeEvent::Exited };
    let early = Wait { time: Timestamp(1200), ..plain_wait(2, 0, 1) };
    let late = plain_wait(1, 0, 1);
    let updates = [Update::Life(exit), Update::Wait(late), plain_drain(), Update::Wait(early)];
    let times: Vec<_> = replay(&written(&updates)).iter().map(|seen| seen.time).collect();
    assert_eq!(times, [1500, 1501]);
}
