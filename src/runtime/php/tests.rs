use super::c::php_fact as fact;
use super::*;
use crate::runtime::testing::{fetched, repository, stdout_of, tangled_memory};
use crate::symbols::Elf;
use proptest::prelude::*;
use std::fs::File;
use std::path::Path;
use std::process::Command;

fn assert_layout_is_that_of_its_headers(program: &Path, headers: &Path) {
    let elf = &Elf::parse(File::open(program).unwrap()).unwrap();
    let php = find(&Loaded { elf, file_name: "php", bias: 0 }).unwrap().unwrap();
    let fields = [
        php.current_frame,
        php.function_instructions,
        php.function_length,
        php.function_file,
        php.function_line,
    ];
    let facts = [
        fact::FRAME_INSTRUCTION,
        fact::FRAME_FUNCTION,
        fact::FRAME_FLAGS,
        fact::FRAME_PREVIOUS,
        fact::FUNCTION_NAME,
        fact::FUNCTION_CLASS,
        fact::CLASS_NAME,
        fact::STRING_HASH,
        fact::STRING_LENGTH,
        fact::STRING_CONTENT,
        fact::INSTRUCTION_LINE,
        fact::INSTRUCTION_BYTES,
        fact::CALLED_FROM_C,
        fact::WRITTEN_IN_C,
    ];
    let ours: Vec<_> = fields.map(u32::from).into_iter().chain(facts.map(|it| it.0)).collect();

    let directory = tempfile::tempdir().unwrap();
    let (layout, mut cc) = (directory.path().join("layout"), Command::new("cc"));
    for part in ["", "main", "Zend", "TSRM"] {
        cc.arg("-I").arg(headers.join(part));
    }
    let source = repository("tests/workloads/php_layout.c");
    stdout_of(cc.args(["-D_GNU_SOURCE", "-o"]).arg(&layout).arg(source));
    let theirs = stdout_of(&mut Command::new(layout));
    let values = theirs.lines().map(|line| line.split_once(": ").unwrap().1.parse().unwrap());
    assert_eq!(ours, values.collect::<Vec<u32>>(), "{program:?}\n{theirs}");
}

#[test]
fn matrix_every_versions_offsets_are_those_of_its_headers() {
    for version in ["8.0", "8.1", "8.5"] {
        let root = fetched(&["conda", "php", version]);
        assert_layout_is_that_of_its_headers(&root.join("bin/php"), &root.join("include/php"));
    }
    for (suite, version, api) in [("bookworm", "8.2", "20220829"), ("trixie", "8.4", "20240924")] {
        let root = fetched(&["tree", suite, "amd64", &format!("php{version}-dev")]).join("usr");
        let (program, headers) = (format!("bin/php{version}"), format!("include/php/{api}"));
        assert_layout_is_that_of_its_headers(&root.join(program), &root.join(headers));
    }
}

#[test]
fn only_a_release_build_of_a_known_version_has_a_layout() {
    assert_eq!(layout::minor_in(b"..\0API20230831,NTS\0.."), Some(3));
    for other in ["API20190902,NTS", "API20230831,TS", "API20230831,NTS,debug"] {
        assert_eq!(layout::minor_in(format!("..{other}\0..").as_bytes()), None);
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_memory_ends_a_walk_within_its_limit(
        minor in 0..layout::BUILDS.len(),
        memory in tangled_memory(vec![0, 1, 6 << 32, 6 << 32 | 1]),
    ) {
        prop_assert!(outside::fuzz(&layout::of(minor), &memory) <= 16);
    }
}
