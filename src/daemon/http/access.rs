//! Who may ask for what.

use super::Refusal;
use crate::daemon::Daemon;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, HOST, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::net::IpAddr;
use std::sync::Arc;
use subtle::ConstantTimeEq;

/// The longest path and query.
const TARGET_LIMIT: usize = 2048;

/// Whether a request bore the token, and so may see addresses and processes' titles.
#[derive(Clone, Copy)]
pub struct Trusted(pub bool);

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// The checks on every request.
pub async fn guard_all(
    State(daemon): State<Arc<Daemon>>,
    request: Request,
    next: Next,
) -> Response {
    let length = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let hosts = request.headers().get_all(HOST).iter().map(|host| host.to_str().unwrap_or(""));
    let mut hosts = hosts.chain(request.uri().authority().map(|authority| authority.as_str()));
    // A web page can reach loopback under a name of its own, by changing what that resolves to.
    let foreign = is_loopback(daemon.address.ip()) && !hosts.all(names_loopback);
    drop(hosts);
    let mut response = if length > TARGET_LIMIT {
        let message = format!("path and query are limited to {TARGET_LIMIT} bytes");
        Refusal::new(StatusCode::URI_TOO_LONG, message).into_response()
    } else if foreign {
        let message = "on loopback, the Host header must be localhost or a loopback address";
        Refusal::new(StatusCode::FORBIDDEN, message).into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// The checks on requests for stacks.
pub async fn guard_stacks(
    State(daemon): State<Arc<Daemon>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let offered = request.headers().get(AUTHORIZATION).and_then(offered_token);
    let settings = daemon.settings();
    let trusted = match (offered, &settings.token) {
        (Some(offered), Some(token)) => {
            if !bool::from(offered.ct_eq(token.as_bytes())) {
                return Err(Refusal::new(StatusCode::UNAUTHORIZED, "the token is wrong"));
            }
            true
        }
        _ if settings.config.token_on_loopback => return Err(needs_token(&daemon, "this route")),
        _ if is_loopback(daemon.address.ip()) => false,
        _ => return Err(needs_token(&daemon, "off loopback, this route")),
    };
    request.extensions_mut().insert(Trusted(trusted));
    Ok(next.run(request).await)
}

/// A browser cannot send a bearer token, so the password of HTTP Basic counts too.
fn offered_token(authorization: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, value) = authorization.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
            pair.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

/// The refusal of `what` to a caller without the token.
pub fn needs_token(daemon: &Daemon, what: &str) -> Refusal {
    let (status, remedy) = match daemon.settings().token {
        Some(_) => (StatusCode::UNAUTHORIZED, "send `Authorization: Bearer TOKEN`"),
        None => (StatusCode::FORBIDDEN, "the daemon has none, so set its token_file"),
    };
    Refusal::new(status, format!("{what} needs the token: {remedy}"))
}

fn names_loopback(host: &str) -> bool {
    let without_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = without_port.map_or(host, |(name, _)| name);
    let address = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
    name.trim_end_matches('.').eq_ignore_ascii_case("localhost")
        || address.parse().is_ok_and(is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_pass_as_a_host() {
        for host in
            ["localhost", "LocalHost.:80", "127.0.0.1:9747", "127.1.2.3", "[::1]", "[::1]:1"]
        {
            assert!(names_loopback(host), "{host}");
        }
        for host in ["", "a.example", "localhost.a.example", "127.0.0.1.example:80", "localhost:x"]
        {
            assert!(!names_loopback(host), "{host}");
        }
    }
}
