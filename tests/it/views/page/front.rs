//! A proxy in front of a daemon, which answers `/incidents` as a test says.

use crate::support::daemon::Port;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Front {
    pub port: u16,
    incidents: Arc<Mutex<(u16, String)>>,
}

impl Front {
    /// It begins without incidents.
    pub fn of(daemon: Port) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let incidents = Arc::new(Mutex::new((200, r#"{"version":1,"incidents":[]}"#.to_owned())));
        let (port, shared) = (listener.local_addr().unwrap().port(), incidents.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let incidents = shared.clone();
                // A browser opens connections that it never uses.
                thread::spawn(move || relay(client, daemon, &incidents));
            }
        });
        Self { port, incidents }
    }

    pub fn answer_incidents(&self, status: u16, body: impl ToString) {
        *self.incidents.lock().unwrap() = (status, body.to_string());
    }
}

fn relay(mut client: TcpStream, daemon: Port, incidents: &Mutex<(u16, String)>) -> io::Result<()> {
    let (mut head, mut reader) = (String::new(), BufReader::new(&client));
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    if head.starts_with("GET /incidents ") {
        let (status, body) = incidents.lock().unwrap().clone();
        return write!(client, "HTTP/1.0 {status} \r\nCache-Control: no-store\r\n\r\n{body}");
    }
    let mut server = daemon.connect()?;
    server.write_all(head.as_bytes())?;
    io::copy(&mut server, &mut client).map(drop)
}
