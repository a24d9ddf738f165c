//! The decoders against encoders of our own, and the readers on a real JVM whose memory lies.

use super::memory::Stream;
use super::method::{Method, NO_BYTECODE};
use super::*;
use crate::model::{Pid, Tid, Timestamp};
use crate::runtime::Asleep;
use crate::symbols::Elf;
use crate::target::{proc_maps, read_until_hole};
use proptest::prelude::*;
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// UNSIGNED5, as the specification of Pack200 has it.
fn encode(mut number: u32, bias: u32, out: &mut Vec<u8>) {
    let low = 192 - bias;
    for _ in 0..4 {
        if number < low {
            break;
        }
        out.push((bias + low + (number - low) % 64) as u8);
        number = (number - low) / 64;
    }
    out.push((bias + number) as u8);
}

fn encode_lines(lines: &[(u16, u16)], bias: u32) -> Vec<u8> {
    let (mut out, mut last) = (Vec::new(), (0, 0));
    for (bytecode, line) in lines.iter().map(|it| (i32::from(it.0), i32::from(it.1))) {
        let steps @ (further, later) = (bytecode - last.0, line - last.1);
        if (1..31).contains(&further) && (0..8).contains(&later) {
            out.push((further << 3 | later) as u8);
        } else {
            out.push(0xff);
            for step in <[i32; 2]>::from(steps) {
                encode((step << 1 ^ step >> 31) as u32, bias, &mut out);
            }
        }
        last = (bytecode, line);
    }
    [out, vec![0]].concat()
}

/// As a class file has it.
fn encode_name(name: &str) -> Vec<u8> {
    let bytes = |unit: u16| match unit {
        1..0x80 => vec![unit as u8],
        0 | 0x80..0x800 => vec![0xc0 | (unit >> 6) as u8, 0x80 | unit as u8 & 0x3f],
        _ => vec![
            0xe0 | (unit >> 12) as u8,
            0x80 | (unit >> 6) as u8 & 0x3f,
            0x80 | unit as u8 & 0x3f,
        ],
    };
    name.encode_utf16().flat_map(bytes).collect()
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn numbers_are_read_as_they_were_written(numbers: Vec<(u32, u8)>, bias in 0u16..2) {
        let numbers: Vec<_> = numbers.iter().map(|(bits, shift)| bits >> (shift % 32)).collect();
        let mut bytes = Vec::new();
        numbers.iter().for_each(|&number| encode(number, bias.into(), &mut bytes));
        let mut stream = Stream { bytes: &bytes, bias };
        prop_assert_eq!(std::iter::from_fn(|| stream.number()).collect::<Vec<_>>(), numbers);
    }

    #[test]
    fn a_bytecode_has_the_line_that_began_last_unless_the_table_is_cut(
        lines in prop::collection::btree_map(0u16..300, 1u16..40, 1..30),
        bytecode in 0u16..320,
        bias in 0u16..2,
        is_reversed: bool,
    ) {
        let expected = lines.range(..=bytecode).next_back().map(|(_, &line)| u32::from(line));
        let mut lines = Vec::from_iter(lines);
        if is_reversed {
            lines.reverse();
        }
        let table = encode_lines(&lines, bias.into());
        let line = |lines, at| Method { class: b"A", name: b"b", file: b"", lines }.at(at, bias).line;
        prop_assert_eq!(line(&table, bytecode.into()), expected);
        prop_assert_eq!(line(&table, NO_BYTECODE), None);
        prop_assert_eq!(line(&table[..table.len() - 1], bytecode.into()), None);
    }

    #[test]
    fn a_record_gives_its_methods_in_order_and_marks_those_that_it_lacks(
        names in prop::collection::vec("[a-zé日𝒜]{1,9}", 1..6), is_cut: bool,
    ) {
        let mut record = CodeRecord::default();
        let kind = if is_cut { c::java_code::CODE_CUT } else { c::java_code::CODE_COMPILED };
        record.words[0] = kind.0.into();
        for name in &names {
            let parts = [b"a/B$$Lambda+0x7f01".to_vec(), encode_name(name), vec![], vec![]];
            let head = c::scope_head { bytecode: 0, sizes: parts.each_ref().map(|it| it.len() as u16) };
            record.table.extend(crate::runtime::bytes_of(&head).iter().chain(&parts.concat()));
            record.table.resize(record.table.len().next_multiple_of(4), 0xee);
        }
        let found = Methods::from_record(&record, 0).symbols(0);
        let expected = names.iter().map(|name| format!("a.B$$Lambda.{name}"));
        let expected: Vec<_> = expected.chain(is_cut.then(|| "[unknown]".into())).collect();
        prop_assert_eq!(found.iter().map(|it| &*it.name).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn random_memory_is_no_jvm(memory in prop::collection::vec(prop_oneof![0u8..3, any::<u8>()], 0..600)) {
        fuzz::run(&memory);
        let read = |address: u64, length| memory.iter().copied().skip(address as usize).take(length).collect();
        let jvm = Jvm::new(std::array::from_fn(|index| 8 * index as u64));
        prop_assert_ne!(jvm.prepare(&read), Some(Ok(())));
        prop_assert!(jvm.for_the_kernel().iter().all(|&byte| byte == 0));
    }
}

/// Debian's JVM, with two threads that wait for each other's locks.
struct Deadlocked(Child);

impl Deadlocked {
    fn start() -> Self {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/Scenes.java");
        let mut java = Command::new("java");
        java.args(["-XX:+PerfDisableSharedMem", source, "locks"]);
        let mut java = Self(java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let said = BufReader::new(java.0.stdout.take().unwrap()).lines().next();
        assert_eq!(said.unwrap().unwrap(), "ready");
        java
    }

    fn jvm(&self) -> Jvm {
        let pid = Pid(self.0.id());
        let (_, text) = proc_maps::read(pid, Tid(pid.0)).unwrap();
        let mut mappings = proc_maps::lines(pid, Timestamp(0), &text).map(|line| line.mapped);
        let first = mappings.find(|mapped| mapped.path.ends_with("libjvm.so")).unwrap();
        let elf = Elf::parse(std::fs::File::open(&first.path).unwrap()).unwrap();
        find(&Loaded { elf: &elf, file_name: "libjvm.so", bias: first.range.start })
            .unwrap()
            .unwrap()
    }

    fn read(&self, address: u64, length: usize) -> Vec<u8> {
        read_until_hole(Tid(self.0.id()), address, length)
    }
}

impl Drop for Deadlocked {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// How many names, frames and owners it finds.
fn read_all(jvm: &Jvm, read: Read, thread_pointers: &[u64]) -> [usize; 3] {
    let (mut walker, mut found) = (jvm.sleepers(), [jvm.thread_names(read).len(), 0, 0]);
    for thread in &thread_pointers.iter().map(|&it| Asleep::at(it)).collect::<Vec<_>>() {
        let (stack, codes) = walker.walk(read, thread, 127);
        assert!(stack.frames.len() <= 127 && codes.iter().all(|it| !it.1.symbols(0).is_empty()));
        found[1] += stack.frames.len();
        found[2] += usize::from(walker.lock(read, thread).is_some_and(|it| it.owner.is_some()));
    }
    found
}

#[test]
fn memory_that_lies_costs_names_and_nothing_else() {
    let java = Deadlocked::start();
    let (sound, read) = (java.jvm(), |address, length| java.read(address, length));
    assert_eq!(sound.prepare(&read), Some(Ok(())));
    let threads = sound.vm().unwrap().threads.first_threads(Memory(&read));
    let threads: Vec<_> = threads.into_iter().map(|(_, pointer)| pointer).collect();
    while read_all(&sound, &read, &threads)[2] < 2 {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let [_, frames, _] = read_all(&sound, &read, &threads);

    let (mut refused, mut shortened) = (0, 0);
    for seed in 0..150u64 {
        let (count, one_in) = (Cell::new(0u64), Cell::new(300));
        let lying = |address, length| {
            let (mut bytes, nth) = (java.read(address, length), count.replace(count.get() + 1));
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, nth));
            let [choice, value, ..] = hash.to_be_bytes();
            match (hash as u32 % one_in.get(), choice % 4, bytes.len()) {
                (1.., ..) | (.., 0) => {}
                (_, 0, _) => bytes.fill(0xff),
                (_, 1, _) => bytes.fill(0),
                (.., size) => bytes[(hash >> 16) as usize % size] = value,
            }
            bytes
        };
        if seed % 5 == 0 {
            let jvm = Jvm::new(sound.0.exports);
            refused += usize::from(jvm.prepare(&lying) != Some(Ok(())));
            read_all(&jvm, &read, &threads);
        }
        one_in.set(50);
        shortened += usize::from(read_all(&sound, &lying, &threads)[1] < frames);
    }
    assert!(refused > 0 && shortened > 50, "{refused} refused, {shortened} shortened");
}
