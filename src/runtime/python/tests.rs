use super::*;
use crate::runtime::testing::{fetched, repository, stdout_of};
use proptest::prelude::*;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

const VERSIONS: [u16; 5] = [10, 11, 12, 13, 14];

fn conda_python(minor: u16) -> PathBuf {
    fetched(&["python", &format!("3.{minor}")])
}

fn interpreter_in(python: &Path) -> Python {
    let elf = &crate::symbols::Elf::parse(File::open(python).unwrap()).unwrap();
    find(&Loaded { elf, file_name: "python", bias: 0 }).unwrap().unwrap()
}

fn assert_layout_is_that_of_its_headers(python: &Path) {
    let ask = "import sysconfig; print(sysconfig.get_path('include'))";
    let headers = stdout_of(Command::new(python).args(["-c", ask]));
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("layout");
    let source = repository("tests/workloads/python_layout.c");
    stdout_of(Command::new("cc").args(["-I", headers.trim(), "-o"]).arg(&program).arg(source));

    let present = |text: &str| -> BTreeSet<String> {
        let fields = text.lines().map(|line| line.trim().trim_end_matches(',').to_owned());
        fields.filter(|field| field.contains(':') && !field.ends_with(": 0")).collect()
    };
    let ours =
        format!("{:#?}", Python { runtime: 0, code_type: 0, minor: 0, ..interpreter_in(python) });
    assert_eq!(present(&ours), present(&stdout_of(&mut Command::new(program))), "{python:?}");
}

#[test]
fn debians_offsets_are_those_of_its_headers() {
    assert_layout_is_that_of_its_headers(Path::new("/usr/bin/python3"));
}

#[test]
fn conda_offsets_are_those_of_each_versions_headers() {
    VERSIONS
        .map(conda_python)
        .iter()
        .for_each(|python| assert_layout_is_that_of_its_headers(python));
}

#[test]
fn conda_line_tables_and_names_read_as_each_version_reads_them() {
    // For each function of a module: its objects' bytes, then what Python makes of them.
    let dump = "
import argparse, json, sys
memory = open('/proc/self/mem', 'rb', 0)
def raw(thing):
    memory.seek(id(thing))
    return list(memory.read(sys.getsizeof(thing)))
def dump(code):
    print(json.dumps([raw(code.co_name), raw(code.co_filename), code.co_firstlineno,
        raw(code.co_linetable), code.co_name, code.co_filename, list(code.co_lines())]))
    for inner in code.co_consts:
        if hasattr(inner, 'co_lines'): dump(inner)
source = open(argparse.__file__).read() + 'def größe(): pass\\ndef 待つ(): pass'
dump(compile(source, '/srv/🐍.py', 'exec'))";
    type Row = (Vec<u8>, Vec<u8>, i32, Vec<u8>, String, String, Vec<(i32, i32, Option<u32>)>);
    for minor in VERSIONS {
        let rows = stdout_of(Command::new(conda_python(minor)).args(["-Xutf8", "-c", dump]));
        assert!(rows.lines().count() > 100);
        for row in rows.lines() {
            let (name, file, first_line, lines, its_name, its_file, ranges): Row =
                serde_json::from_str(row).unwrap();
            let code = Function::new(minor, &name, &file, first_line, &lines);
            for (start, end, line) in ranges.into_iter().filter(|range| range.0 < range.1) {
                for position in [start, end - 2] {
                    let symbol = code.symbol(position).unwrap();
                    let found = (&*symbol.name, symbol.file.as_deref(), symbol.line);
                    assert_eq!(found, (&*its_name, Some(&*its_file), line), "3.{minor}");
                }
            }
        }
    }
}

#[test]
fn a_free_threaded_build_is_refused() {
    let table = |count| Some([u64::from_le_bytes(*b"xdebugpy"), 0, 1].repeat(count as usize));
    assert_eq!(layout::of(13, table).err(), Some("it is a free-threaded build"));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_memory_ends_a_walk_within_its_limit(
        minor in 10u16..=12,
        words in prop::collection::vec(prop_oneof![(0u64..40).prop_map(|w| w * 8), any::<u64>()], 128),
    ) {
        let memory: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let read = |at: u64, size| memory.iter().skip(at as usize).take(size).copied().collect();
        let layout = layout::of(minor, |_| None).unwrap();
        let interpreter = Python { code_type: words[1], ..layout };
        let (stack, _) = Walker::new(interpreter).walk(&read, &crate::runtime::Asleep::at(400), 20);
        prop_assert!(stack.frames.len() <= 20);
        prop_assert!(Function::new(minor, &memory, &memory[8..], 1, &memory).symbol(4).is_some());
    }
}
