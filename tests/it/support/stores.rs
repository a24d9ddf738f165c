//! What Pyroscope and Parca ask of a profile with their default settings, checked on its bytes.
//!
//! The rules are those of August 2026 in
//! - grafana/pyroscope: `pkg/validation/validate.go` and `limits.go`, and the rate limit in
//!   `pkg/distributor/distributor.go`;
//! - parca-dev/parca: `pkg/normalizer/validate.go`, and `ParseQuery` in `pkg/profile/profile.go`.
//!
//! The field numbers are those of pprof's `profile.proto`. The encoder's unit tests use this too.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::{Duration, SystemTime};

const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING: u64 = 6;
const TIME: u64 = 9;
const DURATION: u64 = 10;
const PERIOD_TYPE: u64 = 11;

/// A profile as a store receives it.
pub struct Stored {
    size: usize,
    profile: Message,
    strings: Vec<String>,
    samples: Vec<Sample>,
}

struct Sample {
    locations: Vec<u64>,
    values: Vec<u64>,
    labels: Vec<(String, String)>,
}

impl Stored {
    /// Panics on bad gzip, protobuf or UTF-8, and on a label's string that is not in the table.
    pub fn parse(file: &[u8]) -> Self {
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
        let profile = Message::parse(&bytes);
        let strings: Vec<_> =
            profile.blobs(STRING).map(|text| String::from_utf8(text.to_vec()).unwrap()).collect();
        let label = |label: Message| [1, 2].map(|at| strings[label.number(at) as usize].clone());
        let samples = profile.messages(SAMPLE).map(|sample| Sample {
            locations: sample.packed(1),
            values: sample.packed(2),
            labels: sample.messages(3).map(|it| label(it).into()).collect(),
        });
        Self { size: bytes.len(), samples: samples.collect(), profile, strings }
    }

    /// The rules that it breaks.
    pub fn objections(&self) -> Vec<&'static str> {
        let rules = self.pyroscope_rules().into_iter().chain(self.parca_rules());
        rules.filter(|(_, is_kept)| !is_kept).map(|(rule, _)| rule).collect()
    }

    fn pyroscope_rules(&self) -> Vec<(&'static str, bool)> {
        let types = self.names_in(SAMPLE_TYPE);
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.profile.number(TIME));
        let now = SystemTime::now();
        let window = now - Duration::from_secs(3600)..now + Duration::from_secs(600);
        let all = |test: fn(&Sample) -> bool| self.samples.iter().all(test);
        let series: BTreeSet<_> = self.samples.iter().map(|sample| &sample.labels).collect();
        vec![
            ("Pyroscope: a sample type", !types.is_empty()),
            ("Pyroscope: no hyphen in a type", types.iter().all(|name| !name.contains('-'))),
            ("Pyroscope: a recent time", window.contains(&time)),
            // Within the limit of 4 MiB, a profile must still fit the rate limiter's burst.
            ("Pyroscope: under 2 MiB", self.size < 2 << 20),
            ("Pyroscope: 16,000 samples", self.samples.len() <= 16_000),
            ("Pyroscope: 5,000 series", series.len() * types.len() / 2 <= 5000),
            ("Pyroscope: 30 labels", all(|sample| sample.labels.len() <= 30)),
            ("Pyroscope: short labels", all(|it| it.labels.iter().all(|it| it.1.len() <= 2048))),
            ("Pyroscope: no string to cut", self.strings.iter().all(|text| text.len() <= 65_535)),
            ("Pyroscope: no stack to cut", all(|sample| sample.locations.len() <= 1000)),
            ("Pyroscope: no negative value", all(|it| it.values.iter().all(|&it| it < 1 << 63))),
        ]
    }

    fn parca_rules(&self) -> Vec<(&'static str, bool)> {
        let table = |field| self.profile.messages(field);
        let count = |field| table(field).count() as u64;
        let counts_up = |field| table(field).zip(1..).all(|(row, id)| row.number(1) == id);
        let has_strings = |field, columns: &[u64]| {
            table(field)
                .all(|row| columns.iter().all(|&at| row.number(at) < self.strings.len() as u64))
        };
        let [types, mappings, locations, functions] =
            [SAMPLE_TYPE, MAPPING, LOCATION, FUNCTION].map(count);
        let is_whole = |location: Message| {
            let mut lines = location.messages(4);
            location.number(2) <= mappings
                && lines.all(|it| (1..=functions).contains(&it.number(1)))
        };
        let is_valid = |sample: &Sample| {
            sample.values.len() as u64 == types
                && sample.locations.iter().all(|id| (1..=locations).contains(id))
                && sample.labels.iter().all(|(key, _)| !key.is_empty())
        };
        // A query names the types and units in one PromQL metric name, with colons between them.
        let names = [self.names_in(SAMPLE_TYPE), self.names_in(PERIOD_TYPE)].concat();
        let is_word = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        vec![
            ("Parca: an empty first string", self.strings[0].is_empty()),
            ("Parca: ids that count up", [MAPPING, LOCATION, FUNCTION].into_iter().all(counts_up)),
            ("Parca: strings of mappings", has_strings(MAPPING, &[5, 6])),
            ("Parca: strings of functions", has_strings(FUNCTION, &[2, 3, 4])),
            ("Parca: whole locations", table(LOCATION).all(is_whole)),
            ("Parca: valid samples", self.samples.iter().all(is_valid)),
            ("Parca: types that can be queried", names.iter().all(is_word)),
            ("Parca: the duration of a delta", self.profile.number(DURATION) > 0),
        ]
    }

    /// The type and then the unit of each value type in a field.
    fn names_in(&self, field: u64) -> Vec<&str> {
        let indexes = self.profile.messages(field).flat_map(|it| [it.number(1), it.number(2)]);
        indexes.map(|index| self.strings[index as usize].as_str()).collect()
    }

    pub fn sample_count(&self) -> usize {
        self.samples.len()
    }

    /// The sum of the `off_cpu` values.
    pub fn total(&self) -> Duration {
        self.time_where(|_| true)
    }

    /// The same, of the samples with a frame of this name.
    pub fn time_under(&self, name: &str) -> Duration {
        let ids = |field, test: &dyn Fn(&Message) -> bool| -> BTreeSet<u64> {
            self.profile.messages(field).filter(test).map(|row| row.number(1)).collect()
        };
        let functions =
            ids(FUNCTION, &|function| self.strings[function.number(2) as usize] == name);
        let calls_it = |line: Message| functions.contains(&line.number(1));
        let locations = ids(LOCATION, &|location| location.messages(4).any(calls_it));
        self.time_where(|sample| sample.locations.iter().any(|id| locations.contains(id)))
    }

    /// The same, of the samples with this label.
    pub fn time_labelled(&self, key: &str, value: &str) -> Duration {
        self.time_where(|sample| sample.labels.contains(&(key.into(), value.into())))
    }

    fn time_where(&self, test: impl Fn(&Sample) -> bool) -> Duration {
        let types = self.names_in(SAMPLE_TYPE);
        let column = types.chunks(2).position(|it| it == ["off_cpu", "nanoseconds"]).unwrap();
        let passing = self.samples.iter().filter(|sample| test(sample));
        Duration::from_nanos(passing.map(|sample| sample.values[column]).sum())
    }
}

/// The fields of a protocol buffer, each with its number.
struct Message {
    numbers: Vec<(u64, u64)>,
    blobs: Vec<(u64, Vec<u8>)>,
}

impl Message {
    fn parse(mut bytes: &[u8]) -> Self {
        let (mut numbers, mut blobs) = (Vec::new(), Vec::new());
        while !bytes.is_empty() {
            let (key, value) = (varint(&mut bytes), varint(&mut bytes));
            match key & 7 {
                0 => numbers.push((key >> 3, value)),
                2 => blobs.push((key >> 3, bytes.split_off(..value as usize).unwrap().to_vec())),
                kind => panic!("pprof has no field of wire type {kind}"),
            }
        }
        Self { numbers, blobs }
    }

    fn number(&self, field: u64) -> u64 {
        self.numbers.iter().find(|it| it.0 == field).map_or(0, |it| it.1)
    }

    fn blobs(&self, field: u64) -> impl Iterator<Item = &[u8]> {
        self.blobs.iter().filter(move |it| it.0 == field).map(|it| &it.1[..])
    }

    fn messages(&self, field: u64) -> impl Iterator<Item = Self> {
        self.blobs(field).map(Self::parse)
    }

    fn packed(&self, field: u64) -> Vec<u64> {
        let mut values = Vec::new();
        for mut bytes in self.blobs(field) {
            while !bytes.is_empty() {
                values.push(varint(&mut bytes));
            }
        }
        values
    }
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
    let groups = bytes.split_off(..length).unwrap();
    groups.iter().rev().fold(0, |value, group| value << 7 | u64::from(group & 0x7f))
}
