//! Connections, with limits on their number and on slow clients. Each carries one request.

use axum::Router;
use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

const CONNECTION_LIMIT: usize = 256;
const HEAD_LIMIT: usize = 16 << 10;
/// The time that a client has to send its request, and to take the answer.
const REQUEST_TIME: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_secs(30);
/// Closing a socket with unread data resets it, which can destroy the answer on its way.
const LINGER: Duration = Duration::from_millis(500);

pub async fn accept(listener: TcpListener, router: Router) {
    let places = Arc::new(Semaphore::new(CONNECTION_LIMIT));
    let refusals = Arc::new(Semaphore::new(CONNECTION_LIMIT));
    loop {
        let mut stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let place = places.clone().try_acquire_owned().map(|place| (place, Some(router.clone())));
        let refusal = |_| refusals.clone().try_acquire_owned().map(|place| (place, None));
        let Ok((place, router)) = place.or_else(refusal) else { continue };
        tokio::spawn(async move {
            let refusal = match router {
                Some(router) => converse(&mut stream, router).await,
                None => Some(StatusCode::TOO_MANY_REQUESTS),
            };
            let _ = timeout(LINGER, close(stream, refusal)).await;
            drop(place);
        });
    }
}

/// Returns the status that is still to be sent, if any.
async fn converse(stream: &mut TcpStream, router: Router) -> Option<StatusCode> {
    let (router, answered) = (TowerToHyperService::new(router), &Notify::new());
    let service = service_fn(|request| {
        let response = router.call(request);
        async move { response.await.inspect(|_| answered.notify_one()) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIME)
        .max_buf_size(HEAD_LIMIT)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let overdue = async {
        answered.notified().await;
        sleep(ANSWER_TIME).await;
    };
    tokio::select! {
        outcome = connection => outcome.err()?.is_timeout().then_some(StatusCode::REQUEST_TIMEOUT),
        () = overdue => None,
    }
}

async fn close(mut stream: TcpStream, refusal: Option<StatusCode>) -> std::io::Result<u64> {
    if let Some(status) = refusal {
        let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        stream.write_all(head.as_bytes()).await?;
    }
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
