//! Tells a connection that is getting somewhere from one that is idle or stuck. One timer for the
//! connection looks at it, which is cheaper than setting a timer for each request.

use std::{
    io,
    pin::Pin,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::server::listener::Socket;

#[derive(Default)]
pub struct Activity {
    /// Rises with each request, and whenever the client takes some of a reply.
    steps: AtomicU64,
    /// We are working on a reply, however long that takes.
    is_ours: AtomicBool,
    is_unread: AtomicBool,
}

impl Activity {
    /// Only the connection's own task touches it, so this needs no atomic add.
    fn step(&self) {
        self.steps.store(self.steps.load(Relaxed) + 1, Relaxed);
    }

    pub fn set_working(&self, is_ours: bool) {
        self.step();
        self.is_ours.store(is_ours, Relaxed);
    }

    /// Returns once the client has kept us waiting for a whole `timeout`, or two at the most.
    pub async fn stalled(&self, timeout: Duration) {
        let mut before = 0;
        loop {
            tokio::time::sleep(timeout).await;
            let now = self.steps.load(Relaxed);
            if std::mem::replace(&mut before, now) == now
                && (self.is_unread.load(Relaxed) || !self.is_ours.load(Relaxed))
            {
                return;
            }
        }
    }
}

pub struct Watched<'a>(pub &'a mut Socket, pub &'a Activity);

impl AsyncRead for Watched<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Watched<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.0).poll_write(context, bytes);
        self.1.is_unread.store(written.is_pending(), Relaxed);
        if written.is_ready() {
            self.1.step();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_shutdown(context)
    }
}
