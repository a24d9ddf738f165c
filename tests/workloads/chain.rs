//! Sleeps under `main`, `outer`, `middle` and `inner`.

use std::hint::black_box;
use std::time::Duration;

#[inline(never)]
fn inner() {
    std::thread::sleep(Duration::from_millis(30));
    black_box(1);
}

#[inline(never)]
fn middle() {
    inner();
    black_box(2);
}

#[inline(never)]
fn outer() {
    middle();
    black_box(3);
}

fn main() {
    outer();
    black_box(4);
}
