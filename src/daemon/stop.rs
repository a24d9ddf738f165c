//! Stopping on SIGTERM or SIGINT, whatever else hangs.

use super::process;
use crate::live::Stopper;
use sd_notify::NotifyState;
use std::io;
use std::thread;
use std::time::Duration;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// How long an orderly stop may take. Kubernetes waits for 30 s.
const STOP_LIMIT: Duration = Duration::from_secs(20);
const LOG_LIMIT: Duration = Duration::from_secs(1);

/// The signals, on a runtime of their own: any other thread may hang in a file or in the log.
pub struct StopSignals {
    runtime: Runtime,
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// From here on the signals wait for [`Self::obey`].
    pub fn catch() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let inside = runtime.enter();
        let terminate = signal(SignalKind::terminate())?;
        let interrupt = signal(SignalKind::interrupt())?;
        drop(inside);
        Ok(Self { runtime, terminate, interrupt })
    }

    /// Starts a thread that stops the capture at a signal, and later ends the process if need be.
    pub fn obey(mut self, capture: Stopper) -> io::Result<()> {
        thread::Builder::new().name("stop".into()).spawn(move || {
            self.runtime.block_on(async {
                tokio::select! {
                    _ = self.terminate.recv() => {}
                    _ = self.interrupt.recv() => {}
                }
            });
            capture.stop();
            process::notify(&[NotifyState::Stopping]);
            thread::sleep(STOP_LIMIT);
            give_up();
        })?;
        Ok(())
    }
}

/// History is whole at every moment, so this costs at most its last periods.
fn give_up() -> ! {
    let _ = thread::Builder::new().spawn(|| {
        let limit = STOP_LIMIT.as_secs();
        tracing::error!("exiting by force after {limit} s: a file that it uses may not answer");
    });
    thread::sleep(LOG_LIMIT);
    // SAFETY: it runs no code of this process. `exit` would, beside threads that still run.
    unsafe { libc::_exit(libc::EXIT_FAILURE) }
}
