//! Sleeps under a function in a module.

mod shop {
    #[inline(never)]
    pub fn take() -> u32 {
        std::thread::sleep(std::time::Duration::from_millis(100));
        std::process::id()
    }
}

fn main() {
    println!("{}", shop::take());
}
