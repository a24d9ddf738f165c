//! `/metrics`. A page takes milliseconds of the thread that answers all routes, so scrapes that come
//! in a crowd share one.

use crate::daemon::{Daemon, metrics};
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Instant;
use tokio::sync::OnceCell;

static ROUNDS: Rounds = Rounds::new();

pub async fn scrape(State(daemon): State<Arc<Daemon>>) -> impl IntoResponse {
    let page = ROUNDS.page(|| {
        let locked = daemon.metrics();
        let (mut snapshot, now) = (locked.clone(), Instant::now());
        drop(locked);
        snapshot.incidents = metrics::incidents::Figures::of(&daemon.incidents.borrow());
        metrics::exposition(snapshot, now)
    });
    ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page.await)
}

struct Rounds(Mutex<Next>);

/// The page that has been asked for and not begun, and when it may be.
struct Next {
    page: Weak<OnceCell<Bytes>>,
    not_before: Option<Instant>,
}

impl Rounds {
    const fn new() -> Self {
        Self(Mutex::new(Next { page: Weak::new(), not_before: None }))
    }

    /// A page that is begun after this call. Each is followed by a pause as long as it took.
    async fn page(&self, make: impl FnOnce() -> String) -> Bytes {
        let (page, not_before) = {
            let mut next = self.next();
            let page = next.page.upgrade().unwrap_or_default();
            next.page = Arc::downgrade(&page);
            (page, next.not_before)
        };
        let made = page.get_or_init(|| async {
            if let Some(time) = not_before.filter(|&time| time > Instant::now()) {
                tokio::time::sleep_until(time.into()).await;
            }
            let (start, text) = (Instant::now(), make());
            *self.next() =
                Next { page: Weak::new(), not_before: Some(start + 2 * start.elapsed()) };
            text.into()
        });
        made.await.clone()
    }

    fn next(&self) -> MutexGuard<'_, Next> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[tokio::test]
    async fn scrapes_in_a_pause_share_a_page_and_none_gets_an_earlier_one() {
        let rounds = Rounds::new();
        let ask = |text: &'static str| rounds.page(move || text.to_owned());
        let slowly = || {
            std::thread::sleep(Duration::from_millis(300));
            "a".to_owned()
        };
        assert_eq!(rounds.page(slowly).await, "a");
        let (second, third) = tokio::join!(ask("b"), ask("c"));
        assert!(second == third && second != "a");
        assert_eq!(ask("d").await, "d");
    }
}
