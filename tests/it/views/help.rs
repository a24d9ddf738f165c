//! Help, completions, manual pages, colour and progress.

use super::contention;
use crate::support::offcpud::offcpud;
use crate::support::process::{run, stdout_of};
use crate::support::scratch;
use crate::support::terminal::Terminal;
use std::process::Command;

fn subcommands() -> Vec<String> {
    let help = stdout_of(&mut offcpud(&["--help"]));
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|it| !it.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect()
}

#[test]
fn every_subcommand_has_examples_in_its_help_and_a_manual_page() {
    let directory = scratch();
    stdout_of(offcpud(&["man"]).arg(directory.path()));
    assert!(subcommands().len() >= 9);
    for name in subcommands() {
        let help = stdout_of(&mut offcpud(&[&name, "--help"]));
        let examples =
            help.split("Examples:\n").nth(1).unwrap_or_else(|| panic!("{name} has none"));
        let page = directory.path().join(format!("offcpud-{name}.1"));
        let mut groff = Command::new("groff");
        let read =
            run(groff.args(["-man", "-Kutf8", "-Tutf8", "-P-cbou", "-wmac"]).arg(page)).succeeded();
        assert_eq!(read.stderr, "");
        let first = examples.lines().next().unwrap().trim();
        assert!(read.stdout.split("EXAMPLES").nth(1).unwrap().contains(first), "{}", read.stdout);
    }
    assert!(stdout_of(&mut offcpud(&["man"])).contains(r"offcpud\-record(1)"));
}

#[test]
fn bash_completes_subcommands_and_formats() {
    let script = stdout_of(&mut offcpud(&["completions", "bash"]));
    let complete = |line: &str| {
        let ask = format!(
            "COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _offcpud offcpud ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
        );
        let file = scratch();
        std::fs::write(file.path().join("ask"), format!("{script}\n{ask}")).unwrap();
        stdout_of(Command::new("bash").arg(file.path().join("ask")))
    };
    assert_eq!(complete("offcpud di"), "diff\n");
    assert_eq!(complete("offcpud report --format h"), "html\n");
    for shell in ["zsh", "fish"] {
        assert!(stdout_of(&mut offcpud(&["completions", shell])).contains("off-cpu-thresh"));
    }
}

#[test]
fn colour_and_binary_output_follow_the_terminal() {
    let recording = contention(5, 100);
    let report = format!("$OFFCPUD report {}", recording.path.display());
    for (script, is_coloured) in [
        (report.clone(), true),
        (format!("NO_COLOR= {report}"), true),
        (format!("NO_COLOR=1 {report}"), false),
        (format!("{report} | cat"), false),
    ] {
        let terminal = Terminal::run(&script);
        terminal.await_screen(&["[lock]", "exit 0"]);
        assert_eq!(terminal.has_colour(), is_coloured, "{script}");
    }
    Terminal::run(&format!("{report} --format perfetto")).await_screen(&["binary", "-o", "exit 1"]);
}

#[test]
fn slow_reading_shows_progress_and_then_clears_it() {
    let recording = contention(1, 20);
    let slowly = format!("{{ read -r _; cat {}; }}", recording.path.display());
    let terminal = Terminal::run(&format!("stty -echo; {slowly} | $OFFCPUD report /dev/stdin"));
    terminal.await_screen(&["Reading /dev/stdin"]);
    terminal.press(&["Enter"]);
    assert!(!terminal.await_screen(&["off-CPU", "exit 0"]).contains("Reading"));
}
