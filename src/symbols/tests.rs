//! Names in real binaries, compared with those that elfutils finds.

use super::*;
use crate::model::{BuildId, Pid, Symbol};
use proptest::prelude::*;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use tempfile::TempDir;

const DWARF_LIMIT: u64 = 64 << 20;
const WORKLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads");

/// A directory in which shell commands make binaries from the workloads in `$W`.
struct Bench(TempDir);

impl Bench {
    fn after(script: &str) -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        bench.run(script);
        bench
    }

    fn run(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.0).env_remove("DEBUGINFOD_URLS");
        let output = shell.env("W", WORKLOADS).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self, name: &str) -> Arc<Binary> {
        open(&mut Binaries::default(), &self.path(name))
    }

    /// The addresses of the calls in a function, by objdump.
    fn calls_in(&self, binary: &str, function: &str) -> Vec<u64> {
        let code =
            self.run(&format!("objdump --no-show-raw-insn --disassemble='{function}' {binary}"));
        let calls = code.lines().filter(|line| line.contains("\tcall") || line.contains("\tbl"));
        let calls: Vec<_> = calls.map(|line| hex(line.split(':').next().unwrap())).collect();
        assert!(!calls.is_empty(), "{code}");
        calls
    }

    /// Asserts that `shipped` gives what addr2line finds in `full` for the calls in a function.
    fn assert_as_addr2line(&self, shipped: &str, full: &str, function: &str) {
        let binary = self.open(shipped);
        let mut deepest = 0;
        for address in self.calls_in(full, function) {
            let expected = self.run(&format!(
                "eu-addr2line --absolute --functions --inlines -e {full} {address:#x}"
            ));
            let lines: Vec<_> = expected.lines().collect();
            let describe = |pair: &[&str]| {
                let place: Vec<_> = pair[1].split(':').take(2).collect();
                format!("{} {}", pair[0].split(' ').next().unwrap(), place.join(":"))
            };
            let expected: Vec<_> = lines.chunks(2).map(describe).collect();
            let found = places_at(&binary, address);
            assert_eq!(found, expected, "{shipped} at {address:#x}");
            deepest = deepest.max(found.len());
        }
        assert!(deepest >= 3, "{function} has no inlined calls");
    }
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim(), 16).unwrap()
}

fn namer() -> Namer {
    static KERNEL: std::sync::LazyLock<Arc<Kernel>> =
        std::sync::LazyLock::new(|| Kernel::load().into());
    Namer::new(KERNEL.clone(), DWARF_LIMIT)
}

fn mapped(path: &Path, identity: Identity) -> MappedFile<'_> {
    MappedFile {
        pid: Pid(std::process::id()),
        neighbours: &[],
        range: 1 << 40..2 << 40,
        path,
        identity,
    }
}

fn open(binaries: &mut Binaries, path: &Path) -> Arc<Binary> {
    let stat = fs::metadata(path).unwrap();
    let (major, minor) = (rustix::fs::major(stat.dev()), rustix::fs::minor(stat.dev()));
    binaries.open(&mapped(path, Identity::Inode { major, minor, inode: stat.ino() }))
}

fn at(namer: &mut Namer, binary: &Arc<Binary>, address: u64) -> Arc<[Symbol]> {
    namer.file(binary, binary.elf().unwrap().offset_of(address).unwrap())
}

fn names_at(binary: &Arc<Binary>, address: u64) -> Vec<String> {
    at(&mut namer(), binary, address).iter().map(|symbol| symbol.name.to_string()).collect()
}

fn places_at(binary: &Arc<Binary>, address: u64) -> Vec<String> {
    let show = |s: &Symbol| format!("{} {}:{}", s.name, s.file.as_ref().unwrap(), s.line.unwrap());
    at(&mut namer(), binary, address).iter().map(show).collect()
}

const FULL: &str = "gcc -O2 -g -o full $W/inlined.c";

#[test]
fn inlined_functions_and_lines_are_found_in_every_form_of_dwarf() {
    let bench = Bench::after(&format!(
        "{FULL}
        objcopy --compress-debug-sections=zlib full zlib
        objcopy --compress-debug-sections=zstd full zstd
        gcc -O2 -gdwarf-4 -o old $W/inlined.c
        clang -O2 -g -gdwarf-aranges -o clang $W/inlined.c"
    ));
    for shipped in ["full", "zlib", "zstd"] {
        bench.assert_as_addr2line(shipped, "full", "holder");
    }
    bench.assert_as_addr2line("old", "old", "holder");
    bench.assert_as_addr2line("clang", "clang", "holder");
}

#[test]
fn a_thrifty_namer_loads_dwarf_for_a_caller_but_not_for_an_innermost_address() {
    let bench = Bench::after(FULL);
    let binary = bench.open("full");
    let call = binary.elf().unwrap().offset_of(bench.calls_in("full", "holder")[0]).unwrap();
    for is_thrifty in [true, false] {
        let mut namer = namer().thrifty(is_thrifty);
        let mut has_line = |callers, innermost, offset| {
            namer.prepare(&binary, callers, innermost);
            let symbols = namer.file(&binary, offset);
            assert_eq!(&*symbols.last().unwrap().name, "holder");
            symbols[0].line.is_some()
        };
        assert_eq!(has_line(vec![], vec![call], call), !is_thrifty);
        assert!(has_line(vec![call - 1], vec![], call - 1));
        assert!(has_line(vec![], vec![call - 2], call - 2));
    }
}

#[test]
fn dwarf_that_dwz_has_split_still_gives_lines() {
    let bench =
        Bench::after(&format!("{FULL} && cp full one && cp full two && dwz -m common one two"));
    let call = bench.calls_in("full", "holder")[0];
    assert_eq!(
        places_at(&bench.open("one"), call).last(),
        places_at(&bench.open("full"), call).last()
    );
}

#[test]
fn a_debug_link_is_followed_only_to_the_binarys_own_debug_file() {
    for build_id in ["sha1", "none"] {
        let bench = Bench::after(&format!(
            "{FULL} -Wl,--build-id={build_id}
            mkdir .debug && objcopy --only-keep-debug full .debug/part
            objcopy --strip-all --add-gnu-debuglink=.debug/part full shipped
            mkfifo part"
        ));
        bench.assert_as_addr2line("shipped", "full", "holder");
        bench.run(&format!(
            "gcc -O2 -g -Dholder=other -Wl,--build-id={build_id} -o .debug/part $W/inlined.c"
        ));
        assert_eq!(names_at(&bench.open("shipped"), bench.calls_in("full", "holder")[0]), [""; 0]);
    }
}

#[test]
fn mini_debug_info_names_static_functions() {
    let bench = Bench::after(&format!(
        "{FULL}
        objcopy --only-keep-debug full mini && objcopy --strip-all --keep-symbol=holder mini && xz mini
        objcopy --strip-all --add-section .gnu_debugdata=mini.xz full shipped"
    ));
    assert_eq!(names_at(&bench.open("shipped"), bench.calls_in("full", "holder")[0]), ["holder"]);
    assert_eq!(names_at(&bench.open("shipped"), bench.calls_in("full", "main")[0]), [""; 0]);
}

#[test]
fn a_stripped_go_binary_has_its_inlined_functions_and_lines() {
    for (mode, link) in
        [("exe", ""), ("pie", ""), ("pie", "-linkmode=external -extldflags=-fuse-ld=lld")]
    {
        let bench = Bench::after(&format!(
            "go build -buildmode={mode} -ldflags='{link}' -o full $W/inlined.go && strip -o shipped full"
        ));
        let call = bench.calls_in("full", "main.holder")[0];
        let expected = [("leaf", 7), ("middle", 11), ("holder", 17)];
        let expected =
            expected.map(|(name, line)| format!("main.{name} {WORKLOADS}/inlined.go:{line}"));
        assert_eq!(places_at(&bench.open("shipped"), call), expected, "{mode} {link}");
    }
}

#[test]
fn a_symbol_without_a_size_ends_where_another_function_begins() {
    let bench = Bench::after(
        r"printf '.text\n.globl stub, last\n.type stub, %%function\nstub: .zero 16
        .cfi_startproc\n.zero 16\n.cfi_endproc
        .type sized, %%function\nsized: .zero 16\n.size sized, 16\n.zero 16\nlast: .zero 16\n' > code.s
        gcc -shared -nostdlib -o full code.s && strip -o shipped full",
    );
    let stub = hex(&bench.run("nm full | sed -n 's/ T stub//p'"));
    let names = |file| {
        [0, 15, 16, 32, 48, 79].map(|offset| names_at(&bench.open(file), stub + offset).concat())
    };
    assert_eq!(names("full"), ["stub", "stub", "", "sized", "", "last"]);
    assert_eq!(names("shipped"), ["stub", "", "", "", "", ""]);
}

#[test]
fn the_c_library_and_the_vdso_have_their_public_names() {
    let bench = Bench::after("cp $(gcc -print-file-name=libc.so.6) libc");
    let (libc, mut namer) = (bench.open("libc"), namer());
    let exported = bench.run("nm -D libc");
    for name in ["read", "open", "clock_nanosleep", "pthread_cond_wait", "pthread_mutex_lock"] {
        let line = exported.lines().find(|line| line.contains(&format!(" {name}@@"))).unwrap();
        assert_eq!(&*at(&mut namer, &libc, hex(&line[..16]) + 1).last().unwrap().name, name);
    }
    let identity = Identity::Inode { major: 0, minor: 0, inode: 0 };
    let vdso = Binaries::default().open(&mapped("[vdso]".as_ref(), identity));
    let mut all =
        (0..vdso.module().segments[0].file_size).step_by(4).map(|offset| namer.file(&vdso, offset));
    assert!(all.any(|symbols| symbols.iter().any(|symbol| symbol.name.ends_with("clock_gettime"))));
}

#[test]
fn a_file_is_opened_once_and_only_under_its_own_identity() {
    let bench = Bench::after(FULL);
    let (mut binaries, path) = (Binaries::default(), bench.path("full"));
    let first = open(&mut binaries, &path).id();
    binaries.sweep();
    assert_eq!(open(&mut binaries, &path).id(), first);
    bench.run("cat /bin/true > full");
    assert_ne!(open(&mut binaries, &path).id(), first);
    for other in
        [Identity::BuildId(BuildId(vec![7; 20])), Identity::Inode { major: 0, minor: 0, inode: 1 }]
    {
        assert!(binaries.open(&mapped(&path, other)).elf().is_none());
    }
}

#[test]
fn a_churn_of_binaries_leaves_few_open() {
    let bench = Bench::after(FULL);
    let mut binaries = Binaries::default();
    let held = open(&mut binaries, &bench.path("full"));
    let open_another = |number: u32| {
        let path = bench.path(&number.to_string());
        fs::hard_link(bench.path("full"), &path).unwrap();
        Arc::downgrade(&open(&mut binaries, &path))
    };
    let all: Vec<_> = (0..700).map(open_another).collect();
    assert!(all.iter().filter(|binary| binary.strong_count() > 0).count() <= 128);
    assert_eq!(open(&mut binaries, &bench.path("full")).id(), held.id());
}

#[test]
fn a_file_cut_short_under_us_keeps_what_was_read_and_gives_no_more() {
    let bench = Bench::after(FULL);
    let calls = bench.calls_in("full", "holder");
    let (binary, mut early) = (bench.open("full"), namer());
    assert!(!at(&mut early, &binary, calls[0]).is_empty());
    bench.run("truncate -s 100 full");
    assert_eq!(&*at(&mut early, &binary, calls[0] + 1).last().unwrap().name, "holder");
    assert_eq!(names_at(&binary, calls[0]), [""; 0]);
}

#[test]
fn dwarf_that_is_huge_or_endlessly_nested_costs_only_the_lines() {
    let bench =
        Bench::after(&format!("{FULL} && objcopy --compress-debug-sections=zlib full huge"));
    let huge = bench.open("huge");
    let file = fs::OpenOptions::new().write(true).open(bench.path("huge")).unwrap();
    let size_field = huge.elf().unwrap().section(".debug_info").unwrap().offset + 8;
    std::os::unix::fs::FileExt::write_all_at(&file, &(1u64 << 50).to_le_bytes(), size_field)
        .unwrap();

    // A unit with the real lines and a function that cover all code, then
    // inlined calls that each hold the next.
    let abbreviations = [
        1, 0x11, 1, 0x10, 0x17, 0x11, 1, 0x12, 1, 0, 0, 2, 0x2e, 1, 0x11, 1, 0x12, 1, 0, 0, 3,
        0x1d, 1, 0, 0, 0,
    ];
    let all_code = [1u64, 1 << 30].map(u64::to_le_bytes).concat();
    let unit =
        [&[4, 0, 0, 0, 0, 0, 8, 1, 0, 0, 0, 0], &all_code[..], &[2], &all_code, &vec![3; 1 << 20]]
            .concat();
    fs::write(bench.path("abbrev"), abbreviations).unwrap();
    fs::write(bench.path("info"), [&(unit.len() as u32).to_le_bytes()[..], &unit].concat())
        .unwrap();
    bench.run("objcopy -R .debug_aranges --update-section .debug_abbrev=abbrev --update-section .debug_info=info full deep");

    for name in ["huge", "deep"] {
        assert_eq!(names_at(&bench.open(name), bench.calls_in("full", "holder")[0]), ["holder"]);
    }
}

#[test]
fn no_damage_to_a_binary_panics() {
    let bench = Bench::after(&format!("{FULL} -Wl,-z,noseparate-code"));
    let (whole, call) =
        (fs::read(bench.path("full")).unwrap(), bench.calls_in("full", "holder")[0]);
    let offset = bench.open("full").elf().unwrap().offset_of(call).unwrap();
    let change = (0..whole.len() - 8, 1..8usize, prop_oneof![Just(0), Just(0xff), any::<u8>()]);
    proptest!(crate::testing::seeded(), |(changes in prop::collection::vec(change, 1..30))| {
        let mut bytes = whole.clone();
        for (start, length, byte) in changes {
            bytes[start..start + length].fill(byte);
        }
        fs::write(bench.path("damaged"), bytes).unwrap();
        // Not through a `Namer`, which would survive the panic.
        let symbols = sources::Sources::default().file(&bench.open("damaged"), offset, Some(DWARF_LIMIT));
        prop_assert!(symbols.iter().all(|symbol| !symbol.name.is_empty()));
    });
}
