//! The priority of the threads that the kernel waits for.

/// Until a stack copy has been read and unwound, every like wait needs another, and those that
/// find no room are cut short. That must not take long on an overloaded machine.
const NICENESS: i32 = -10;

/// Favours the calling thread, where that is allowed. It sleeps most of the time.
pub fn favour_this_thread() {
    let this = Some(rustix::thread::gettid());
    if rustix::process::getpriority_process(this).is_ok_and(|now| now == 0) {
        let _ = rustix::process::setpriority_process(this, NICENESS);
    }
}
