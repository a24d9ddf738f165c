//! The routes.

mod access;
mod connection;
mod incidents;
mod job;
mod page;
mod profile;
mod room;
mod scrape;
mod stalls;

pub use access::is_loopback;

use super::Daemon;
use axum::Router;
use axum::extract::State;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use std::sync::Arc;
use tokio::net::TcpListener;

const ROUTES: &str = "/, /metrics, /incidents, /profile, /debug/pprof/offcpu, /debug/pprof/store, \
                      /stalls, /healthz and /readyz";

/// Serves until the runtime ends.
pub(super) async fn serve(listener: TcpListener, daemon: Arc<Daemon>) {
    let router = Router::new()
        .route("/", get(page::page))
        .route("/profile", get(profile::past))
        .route("/stalls", get(stalls::series))
        // The routes above take a window.
        .route_layer(from_fn_with_state(daemon.clone(), incidents::choose_window))
        .route("/incidents", get(incidents::list))
        .route("/debug/pprof/offcpu", get(profile::live))
        .route("/debug/pprof/store", get(profile::for_store))
        // The routes above show stacks or what is derived from them.
        .route_layer(from_fn_with_state(daemon.clone(), access::guard_stacks))
        .route("/metrics", get(scrape::scrape))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, format!("there are {ROUTES}")))
        .layer(from_fn_with_state(daemon.clone(), access::guard_all))
        .with_state(daemon);
    connection::accept(listener, router).await;
}

async fn health(State(daemon): State<Arc<Daemon>>) -> Result<&'static str, Refusal> {
    let stuck = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the capture is stuck");
    daemon.is_capturing().then_some("ok\n").ok_or_else(stuck)
}

async fn readiness(State(daemon): State<Arc<Daemon>>) -> Result<&'static str, Refusal> {
    if daemon.metrics().last_arrival().is_none() {
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "waiting for the first drain"));
    }
    health(State(daemon)).await
}

/// An answer other than the one asked for, with its cause and remedy as plain text.
struct Refusal(StatusCode, String);

impl Refusal {
    fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, message.into())
    }

    fn bad_request(error: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{error:#}"))
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let status = match error.is::<crate::history::NoHistory>() {
            true => StatusCode::NOT_FOUND,
            false => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("{error:#}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.0, self.1 + "\n").into_response();
        let hints: &[_] = match self.0 {
            StatusCode::UNAUTHORIZED => {
                &[(WWW_AUTHENTICATE, "Bearer"), (WWW_AUTHENTICATE, "Basic realm=\"offcpud\"")]
            }
            StatusCode::TOO_MANY_REQUESTS => &[(RETRY_AFTER, "5")],
            _ => &[],
        };
        for (name, text) in hints {
            response.headers_mut().append(name, HeaderValue::from_static(text));
        }
        response
    }
}
