//! Load clients on the client's core: `wrk`, and one of our own that speaks to Redis too, so that
//! both sides of that comparison face the same client.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use blocksieve::unstable::sim::Page;
use futures_util::future::join_all;
use hdrhistogram::Histogram;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    report::median,
    workload::{CLIENT_CORE, pin_this_thread},
};

pub const CONNECTIONS: usize = 64;
pub const RUN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Speed {
    pub per_second: f64,
    pub p99_millis: f64,
}

impl Speed {
    pub fn median(runs: Vec<Self>) -> Self {
        let of = |field: fn(&Self) -> f64| median(runs.iter().map(field).collect());
        Self { per_second: of(|run| run.per_second), p99_millis: of(|run| run.p99_millis) }
    }
}

pub struct Request {
    pub bytes: Vec<u8>,
    pub reply: Reply,
}

pub enum Reply {
    /// An HTTP 200 with matches at these indexes.
    Matches(Vec<usize>),
    /// So many bytes, as Redis's answers to membership queries are.
    Length(usize),
    /// Exactly these, which end in a full stop and a line's end.
    Bytes(Vec<u8>),
    /// So many rows from PostgreSQL.
    Rows(usize),
}

impl Reply {
    /// Panics at a wrong answer.
    fn is_complete(&self, received: &[u8]) -> bool {
        let is_ok = received.starts_with(b"HTTP/1.1 200");
        let is_whole =
            || received.ends_with(b"]}") || received.ends_with(b"e}") && !received.contains(&b'[');
        let (is_complete, is_right) = match self {
            Self::Length(length) => (received.len() >= *length, received.len() == *length),
            Self::Bytes(bytes) => {
                (received.ends_with(b".\r\n") || received[0] == b'-', received == bytes)
            }
            Self::Rows(rows) => (
                received.ends_with(b"Z\0\0\0\x05I"),
                received.ends_with(format!("SELECT {rows}\0Z\0\0\0\x05I").as_bytes()),
            ),
            Self::Matches(expected) => {
                let index_at = |at: usize| {
                    let digits = received[at + 8..].iter().take_while(|byte| byte.is_ascii_digit());
                    digits.fold(0, |index, digit| index * 10 + usize::from(digit - b'0'))
                };
                let indexes = memchr::memmem::find_iter(received, b"\"index\":").map(index_at);
                (is_whole() || !is_ok, is_ok && indexes.eq(expected.iter().copied()))
            }
        };
        assert!(is_right || !is_complete, "a wrong answer: {}", String::from_utf8_lossy(received));
        is_complete
    }
}

pub fn get(path: &str) -> Request {
    Request {
        bytes: format!("GET {path} HTTP/1.1\r\nHost: 127.0.0.1:1\r\n\r\n").into(),
        reply: Reply::Matches(Vec::new()),
    }
}

pub fn check(body: &str, page: &Page) -> Request {
    let head = format!(
        "POST /v1/check HTTP/1.1\r\nHost: 127.0.0.1:1\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    Request {
        bytes: (head + body).into(),
        reply: Reply::Matches(page.matches.iter().map(|found| found.0).collect()),
    }
}

/// Sends requests in turn over each connection, for as long as `goes_on` says.
pub fn drive(
    address: &str,
    connections: usize,
    requests: &[Request],
    goes_on: impl Fn(Duration) -> bool + Send,
) -> Speed {
    converse(address, connections, &[], requests, usize::MAX, goes_on)
}

/// Sends no request twice, since a page that is asked again needs no read. Each connection begins with
/// the `greetings`.
pub fn once(
    address: &str,
    connections: usize,
    greetings: &[Vec<u8>],
    requests: &[Request],
) -> Speed {
    converse(address, connections, greetings, requests, 1, |elapsed| elapsed < 2 * RUN)
}

fn converse(
    address: &str,
    connections: usize,
    greetings: &[Vec<u8>],
    requests: &[Request],
    laps: usize,
    goes_on: impl Fn(Duration) -> bool + Send,
) -> Speed {
    let work = move || {
        pin_this_thread(CLIENT_CORE);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connect = async |_| {
            let mut socket =
                TcpStream::connect(address.trim_start_matches("http://")).await.unwrap();
            socket.set_nodelay(true).unwrap();
            // Only PostgreSQL has any.
            for greeting in greetings {
                socket.write_all(greeting).await.unwrap();
                let mut received = Vec::new();
                while !received.ends_with(b"Z\0\0\0\x05I") {
                    assert!(socket.read_buf(&mut received).await.unwrap() > 0);
                }
            }
            socket
        };
        let sockets = runtime.block_on(join_all((0..connections).map(&connect)));
        let (micros, began) = (RefCell::new(Histogram::<u64>::new(3).unwrap()), Instant::now());
        let converse = async |(first, mut socket): (usize, TcpStream)| {
            let mut received = Vec::with_capacity(1 << 16);
            for request in (0..laps).flat_map(|_| requests.iter().skip(first).step_by(connections))
            {
                let sent = Instant::now();
                if !goes_on(sent - began) {
                    return;
                }
                socket.write_all(&request.bytes).await.unwrap();
                received.clear();
                while received.is_empty() || !request.reply.is_complete(&received) {
                    assert!(
                        socket.read_buf(&mut received).await.unwrap() > 0,
                        "the server hung up"
                    );
                }
                micros.borrow_mut().record(sent.elapsed().as_micros() as u64).unwrap();
            }
        };
        runtime.block_on(join_all(sockets.into_iter().enumerate().map(&converse)));
        let micros = micros.borrow();
        Speed {
            per_second: micros.len() as f64 / began.elapsed().as_secs_f64(),
            p99_millis: micros.value_at_quantile(0.99) as f64 / 1000.0,
        }
    };
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

pub fn flat_out(address: &str, requests: &[Request]) -> Speed {
    drive(address, CONNECTIONS, requests, |elapsed| elapsed < RUN)
}
