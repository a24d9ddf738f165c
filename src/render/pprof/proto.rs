//! The messages and fields of `profile.proto` that are used.

macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: $type:ty = [$($how:tt)*]),* $(,)? })*) => {$(
        #[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
        pub struct $name { $(#[prost($($how)*, tag = $tag)] pub $field: $type),* }
    )*};
}

// Strings are indexes into `Profile::strings`. Ids count from 1.
messages! {
    Profile {
        "1" sample_types: Vec<ValueType> = [message, repeated],
        "2" samples: Vec<Sample> = [message, repeated],
        "3" mappings: Vec<Mapping> = [message, repeated],
        "4" locations: Vec<Location> = [message, repeated],
        "5" functions: Vec<Function> = [message, repeated],
        "6" strings: Vec<String> = [string, repeated],
        "9" time_nanos: u64 = [uint64],
        "10" duration_nanos: u64 = [uint64],
        "11" period_type: Option<ValueType> = [message, optional],
        "12" period: u64 = [uint64],
        "13" comments: Vec<u64> = [uint64, repeated],
        "14" default_sample_type: u64 = [uint64],
    }
    ValueType { "1" kind: u64 = [uint64], "2" unit: u64 = [uint64] }
    Sample {
        "1" locations: Vec<u64> = [uint64, repeated],
        "2" values: Vec<u64> = [uint64, repeated],
        "3" labels: Vec<Label> = [message, repeated],
    }
    Label { "1" key: u64 = [uint64], "2" text: u64 = [uint64], "3" number: u64 = [uint64] }
    Mapping {
        "1" id: u64 = [uint64],
        "2" start: u64 = [uint64],
        "3" limit: u64 = [uint64],
        "4" file_offset: u64 = [uint64],
        "5" file: u64 = [uint64],
        "6" build_id: u64 = [uint64],
        "7" has_functions: bool = [bool],
    }
    Location {
        "1" id: u64 = [uint64],
        "2" mapping: u64 = [uint64],
        "3" address: u64 = [uint64],
        "4" lines: Vec<Line> = [message, repeated],
    }
    Line { "1" function: u64 = [uint64], "2" line: u64 = [uint64] }
    Function {
        "1" id: u64 = [uint64],
        "2" name: u64 = [uint64],
        "4" file: u64 = [uint64],
    }
}
