//! Shows on standard error that long work goes on, if that is a terminal.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::fs::File;
use std::io::{IsTerminal, Seek};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

/// Work that ends sooner shows nothing.
const GRACE: Duration = Duration::from_millis(400);
const REFRESH: Duration = Duration::from_millis(100);

/// A progress line. Dropping it clears the line.
#[derive(Default)]
pub struct Progress(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Progress {
    /// A spinner, for work of unknown size.
    pub fn spinner(message: &str) -> Self {
        Self::start(message.to_owned(), None, || 0)
    }

    /// A bar that follows the offset of an open file, so that its reader need not know of it.
    pub fn of_file(message: String, file: &File) -> Self {
        let size = file.metadata().map(|metadata| metadata.len());
        match (size, file.try_clone()) {
            (Ok(size @ 1..), Ok(mut file)) => {
                Self::start(message, Some(size), move || file.stream_position().unwrap_or(0))
            }
            _ => Self::spinner(&message),
        }
    }

    fn start(
        message: String,
        size: Option<u64>,
        mut position: impl FnMut() -> u64 + Send + 'static,
    ) -> Self {
        if !std::io::stderr().is_terminal() {
            return Self::default();
        }
        let template = match size {
            Some(_) => "{msg} {wide_bar} {percent:>3}% of {total_bytes}",
            None => "{spinner} {msg}",
        };
        let (working, done) = mpsc::channel();
        let show = move || {
            let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden());
            if let Ok(style) = ProgressStyle::with_template(template) {
                bar.set_style(style);
            }
            bar.set_message(message);
            if done.recv_timeout(GRACE) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            bar.set_draw_target(ProgressDrawTarget::stderr());
            loop {
                bar.set_position(position());
                if done.recv_timeout(REFRESH) != Err(RecvTimeoutError::Timeout) {
                    return bar.finish_and_clear();
                }
            }
        };
        Self(std::thread::Builder::new().spawn(show).ok().map(|thread| (working, thread)))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((working, thread)) = self.0.take() {
            drop(working);
            let _ = thread.join();
        }
    }
}
