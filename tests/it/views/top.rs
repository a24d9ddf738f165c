//! `offcpud top` in a terminal.

use crate::support::offcpud::offcpud;
use crate::support::process::{Process, run};
use crate::support::terminal::Terminal;
use crate::support::wait_until;
use crate::support::workload::workload;

fn holder(waiter: &str) -> Process {
    let process = Process::spawn(workload("holder").args(["100000", "100", waiter]));
    process.await_stdout("ready");
    process
}

#[test]
fn it_lists_threads_by_reason_and_enter_opens_stacks_and_wakers() {
    let target = holder("waiter");
    let top = Terminal::run(&format!("$OFFCPUD top -p {} -i 200ms -w 2s", target.pid()));
    top.await_screen(&[&format!("> holder/{}", target.pid()), "lock", "█"]);
    assert!(top.has_colour());
    top.press(&["c"]);
    top.await_screen(&["cgroup  ", "> /"]);

    top.await_screen(&["was held up", "goes back to `hold_lock`"]);

    top.press(&["t"]);
    // It waits for the lock nearly all the time, as the holder sleeps nearly all the time.
    wait_until("the waiter is stalled on the lock", || {
        let screen = top.await_screen(&["waiter/", "parked/"]);
        let row = screen
            .lines()
            .find(|line| line.contains("waiter/") && !line.contains(" held up "))
            .unwrap();
        let stalled = row[2..].split_whitespace().nth(2).unwrap().trim_end_matches('%');
        stalled.parse().is_ok_and(|it: f64| (70.0..105.0).contains(&it)) && row.contains(" lock ")
    });
    top.press(&["Space"]);
    let screen = top.await_screen(&["PAUSED"]);
    let position = screen
        .lines()
        .skip(7)
        .position(|line| line.contains("waiter/") && !line.contains(" held up "))
        .unwrap();
    top.press(&[&vec!["Down"; position][..], &["Enter", "Space"]].concat());
    top.await_screen(&[
        "stacks of waiter/",
        "take_lock",
        "wait_in_turn",
        "% holder/",
        "release_lock",
    ]);
    top.press(&["k"]);
    top.await_screen(&["sys_futex [k]"]);

    top.resize(3, 2);
    top.press(&["k"]);
    top.resize(80, 24);
    top.press(&["Left"]);
    top.await_screen(&["> waiter/", "q quit"]);
    top.press(&["q"]);
    assert!(!top.await_screen(&["exit 0"]).contains("waiter/"), "the screen is as it was");
}

#[test]
fn it_obeys_no_color_shows_names_as_text_and_outlives_its_target() {
    let target = holder("\x1b[31m\n;<b>");
    let script = format!("NO_COLOR=1 $OFFCPUD top -p {} -i 200ms --by thread", target.pid());
    let top = Terminal::run(&format!("{script} && stty -a"));
    top.await_screen(&[r"\x1b[31m\x0a;<b>/", "lock"]);
    assert!(!top.has_colour());
    drop(target);
    top.await_screen(&["ENDED", "holder/"]);
    top.press(&["C-c"]);
    top.await_screen(&["exit 0", " icanon", " echo "]);
}

#[test]
fn without_a_terminal_it_says_what_to_use() {
    let own = std::process::id().to_string();
    run(&mut offcpud(&["top", "-p", &own])).failed_saying(&["terminal", "offcpud trace"]);
}
