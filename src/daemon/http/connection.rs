//! Connections, each of which carries one request.
//!
//! One that waits for its client does so in a [`Room`], so slow clients only push each other out.
//! One whose answer is being made is in none: that is quick, or else it is one of the few jobs.

use super::room::Room;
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
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// How many connections may wait for their requests, and as many for their clients to hang up.
const CONNECTION_LIMIT: usize = 256;
/// How many may hold an answer that is not taken yet.
const ANSWERS_LIMIT: usize = 64;
const HEAD_LIMIT: usize = 16 << 10;
/// The time that a client has to send its request, and to take the answer.
const REQUEST_TIME: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_secs(30);
/// Closing a socket with unread data resets it, which can destroy the answer on its way.
const LINGER: Duration = Duration::from_millis(500);

struct Rooms {
    asking: Room,
    taking: Room,
    leaving: Room,
}

pub async fn accept(listener: TcpListener, router: Router) {
    let [asking, taking, leaving] =
        [CONNECTION_LIMIT, ANSWERS_LIMIT, CONNECTION_LIMIT].map(Room::new);
    let rooms = Arc::new(Rooms { asking, taking, leaving });
    loop {
        let mut stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let (router, rooms) = (router.clone(), rooms.clone());
        tokio::spawn(async move {
            let refusal = converse(&mut stream, router, &rooms).await;
            tokio::select! {
                _ = timeout(LINGER, close(stream, refusal)) => {}
                () = rooms.leaving.stay() => {}
            }
        });
        // A request that has come with its connection is read before others can push it out.
        tokio::task::yield_now().await;
    }
}

/// Returns the status that is still to be sent, if any.
async fn converse(stream: &mut TcpStream, router: Router, rooms: &Rooms) -> Option<StatusCode> {
    let router = TowerToHyperService::new(router);
    let (asked, answered) = (&Notify::new(), &Notify::new());
    let service = service_fn(|request| {
        asked.notify_one();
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
        tokio::select! {
            biased;
            () = asked.notified() => {}
            () = rooms.asking.stay() => return Some(StatusCode::TOO_MANY_REQUESTS),
        }
        answered.notified().await;
        let _ = timeout(ANSWER_TIME, rooms.taking.stay()).await;
        None
    };
    tokio::select! {
        biased;
        outcome = connection => outcome.err()?.is_timeout().then_some(StatusCode::REQUEST_TIMEOUT),
        refusal = overdue => refusal,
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

#[cfg(test)]
mod tests {
    use super::*;
    use axum::routing::get;
    use std::net::SocketAddr;
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpSocket;

    /// More than the buffers of these connections hold.
    static LARGE: [u8; 1 << 17] = [0; 1 << 17];

    async fn send(server: SocketAddr, request: &str) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut stream = socket.connect(server).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    async fn answer(mut stream: TcpStream) -> String {
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();
        text
    }

    #[tokio::test]
    async fn clients_that_are_slow_to_ask_or_to_read_only_push_each_other_out() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_send_buffer_size(4096).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (server, listener) = (socket.local_addr().unwrap(), socket.listen(512).unwrap());
        let router = Router::new().route("/", get(async || &LARGE[..]));
        tokio::spawn(accept(listener, router.route("/healthz", get(async || "ok"))));
        for (request, status) in [("GET / HT", " 429 "), ("GET / HTTP/1.0\r\n\r\n", " 200 ")] {
            let mut slow = Vec::new();
            for _ in 0..CONNECTION_LIMIT + 40 {
                slow.push(send(server, request).await);
            }
            let health = answer(send(server, "GET /healthz HTTP/1.0\r\n\r\n").await).await;
            assert!(health.ends_with("ok"), "{health}");
            let oldest = answer(slow.swap_remove(0)).await;
            assert!(oldest[..20].contains(status) && oldest.len() < LARGE.len());
        }
    }
}
