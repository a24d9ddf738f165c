//! `/incidents`, and the parameter `incident` of the routes that take a window.

use super::Refusal;
use super::access::Trusted;
use crate::daemon::Daemon;
use crate::daemon::incidents::{Incident, listing};
use crate::render::units::rfc3339;
use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use std::sync::Arc;
use std::time::Duration;

/// A longer cgroup is left out of a link, which would come near the limit on a query.
const CGROUP_LIMIT: usize = 1024;

pub async fn list(
    State(daemon): State<Arc<Daemon>>,
    Extension(Trusted(trusted)): Extension<Trusted>,
) -> impl IntoResponse {
    let mut json = listing(daemon.incidents.borrow().all(), trusted);
    json["detecting"] = daemon.settings().config.incidents.enabled.into();
    ([(CONTENT_TYPE, "application/json")], format!("{json}\n"))
}

/// Sends a request that names an incident and no time on to that incident's window. Beside a time,
/// the incident is only there for the page's script.
pub async fn choose_window(
    State(daemon): State<Arc<Daemon>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let query = request.uri().query().unwrap_or_default();
    let (named, others): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.split('=').next() == Some("incident"));
    let Some(named) = named.last() else { return Ok(next.run(request).await) };
    let id = named.split_once('=').map_or("", |(_, id)| id);
    let has = |key| others.iter().any(|pair| pair.split_once('=').is_some_and(|it| it.0 == key));
    if id.is_empty() || has("since") || has("until") {
        let target = format!("{}?{}", request.uri().path(), others.join("&"));
        *request.uri_mut() = target.parse().map_err(Refusal::bad_request)?;
        return Ok(next.run(request).await);
    }
    let known = daemon.incidents.borrow();
    let incident = known.all().iter().find(|incident| incident.id == id).ok_or_else(|| {
        let message =
            "there is no such incident, or no longer; /incidents lists those that are kept";
        Refusal::new(StatusCode::NOT_FOUND, message)
    })?;
    // It is relative, so that it holds behind a proxy.
    let location = format!("?{query}&{}", window(incident, !has("cgroup")));
    Ok(Redirect::to(&location).into_response())
}

/// The parameters that choose an incident's time, and perhaps its cgroup.
fn window(incident: &Incident, with_cgroup: bool) -> String {
    let stretch = incident.stretch();
    let mut query = format!("since={}", rfc3339(stretch.start));
    if !incident.is_open() {
        let end = stretch.end.max(stretch.start + Duration::from_secs(1));
        query += &format!("&until={}", rfc3339(end));
    }
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/.-_".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let cgroup: String = incident.cgroup.bytes().map(escape).collect();
    if with_cgroup && (2..=CGROUP_LIMIT).contains(&cgroup.len()) {
        query += &format!("&cgroup={cgroup}");
    }
    query
}
