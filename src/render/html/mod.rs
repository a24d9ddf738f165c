//! One page that needs no network: findings, wait-for graph, flame graph and timeline.
//!
//! Names from profiled processes reach it only as JSON, and its script sets them only as text.

mod data;
mod graph;
mod part;
mod served;

pub use served::{History, Served};

use super::Options;
use crate::analysis::Profile;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use std::io::{self, Write};

const BODY: &str = include_str!("page/body.html");
const STYLE: &str = include_str!("page/style.css");
/// Each after those that it imports. Joined, they share one scope.
const MODULES: [&str; 15] = [
    include_str!("page/data.js"),
    include_str!("page/dom.js"),
    include_str!("page/daemon.js"),
    include_str!("page/state.js"),
    include_str!("page/choices.js"),
    include_str!("page/filters.js"),
    include_str!("page/findings.js"),
    include_str!("page/graph.js"),
    include_str!("page/tree.js"),
    include_str!("page/flame.js"),
    include_str!("page/timeline.js"),
    include_str!("page/history.js"),
    include_str!("page/incidents.js"),
    include_str!("page/window.js"),
    include_str!("page/main.js"),
];

/// Writes the page. One with a daemon's history fetches its incidents and a chart from there.
pub fn write(
    profile: &Profile,
    served: Option<&Served>,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let script = script();
    let digest = ring::digest::digest(&ring::digest::SHA256, script.as_bytes());
    let digest = BASE64_STANDARD.encode(digest);
    let history = served.and_then(|served| served.history.as_ref());
    let connect = if history.is_some() { "'self'" } else { "'none'" };
    write!(
        out,
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; connect-src {connect}; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>offcpud</title>
<style>
{STYLE}</style>
</head>
<body>
{BODY}<script id="data" type="application/json">"#
    )?;
    let page = data::Page::new(profile, served, options);
    page.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, InScript))?;
    writeln!(out, "</script>\n<script type=\"module\">{script}</script>\n</body>\n</html>")
}

/// An inline module cannot import, so this drops the imports, each of which is one line.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines());
    lines.filter(|line| !line.starts_with("import ")).flat_map(|line| [line, "\n"]).collect()
}

/// JSON without `<`, so that no string ends the script element or opens a comment in it.
struct InScript;

impl serde_json::ser::Formatter for InScript {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(text.replace('<', "\\u003c").as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn embedded_json_holds_no_tag_and_reads_back(text in r#"(</script>|<!--|\\|"|\PC)*"#) {
            let mut json = Vec::new();
            text.serialize(&mut serde_json::Serializer::with_formatter(&mut json, InScript))?;
            prop_assert!(!json.contains(&b'<'));
            prop_assert_eq!(serde_json::from_slice::<String>(&json)?, text);
        }
    }
}
