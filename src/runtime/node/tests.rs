use super::*;
use crate::runtime::testing::tangled_memory;
use proptest::prelude::*;

fn file_of(url: &str) -> String {
    let texts = [Vec::new(), url.into(), Vec::new()];
    let mut function = Function { is_whole: [1; 2], ..Function::default() };
    function.pieces[1][0] = url.len() as u16;
    let record = CodeRecord { words: [0; 4], texts, table: crate::runtime::bytes_of(&function) };
    named(&record).file.unwrap().to_string()
}

#[test]
fn a_scripts_url_shows_no_source_password_query_or_fragment() {
    assert_eq!(file_of("file:///srv/app.mjs?token=1"), "/srv/app.mjs");
    assert_eq!(file_of("data:text/javascript,const key = 1"), "data:");
    assert_eq!(file_of("node:fs"), "node:fs");
    assert_eq!(file_of("https://u:SECRET@h/x.js?token=SECRET"), "https://h/x.js");
    assert_eq!(file_of("app://u:SE@CRET@h:80/@scope/x.js#SECRET"), "app://h:80/@scope/x.js");
    assert_eq!(file_of("https://h?to=a@SECRET/x"), "https://h");
    assert_eq!(without_secrets("https://u:SECR…").to_string(), "https://…");
    assert_eq!(file_of("/srv/c#/a@b?.js"), "/srv/c#/a@b?.js");
}

fn utf_16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn lines_start_where_a_regular_expression_says(source in "[aé🐢\r\n\u{2028}]{0,20}") {
        let ends = regex::Regex::new("\r\n|[\r\n\u{2028}\u{2029}]").unwrap();
        let units_to = |end: regex::Match| source[..end.end()].encode_utf16().count() as u32;
        let expected: Vec<_> = ends.find_iter(&source).map(units_to).collect();
        prop_assert_eq!(lines::starts_in(&utf_16(&source), true), expected);
        prop_assert_eq!(characters(&utf_16(&source), true), source);
    }

    #[test]
    fn any_memory_is_described_within_bounds(
        v8 in prop::sample::select(vec![(10, 2), (13, 6)]),
        memory in tangled_memory((0..64).map(|n| n * 8 + 1).chain([0, 3 << 12, 8 << 32, 1 << 32]).collect()),
    ) {
        let layout = Layout { shared_type: 0, scope_type: 0, script_type: 0, ..layout::of(v8).unwrap() };
        let node = Node::new(layout);
        prop_assert!(outside::fuzz(&node, &memory) <= 16);
        let read = |at: u64, size| memory.iter().skip(at as usize).take(size).copied().collect();
        for mut record in (1..512).step_by(8).filter_map(|at| layout.describe(Memory(&read), at)) {
            node.complete(&read, &mut record);
            prop_assert!(named(&record).name.chars().count() <= 4 * 512 + 2);
        }
    }
}
