//! A TCP port or a Unix socket, and the loop that accepts its connections.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio_util::{either::Either, sync::CancellationToken, task::TaskTracker};

const DRAIN_DEADLINE: Duration = Duration::from_secs(10);

/// For a Unix socket: what the operator's umask allows, which the command then narrows for its files.
pub static SOCKET_MODE: std::sync::OnceLock<u32> = std::sync::OnceLock::new();

#[derive(Clone, Debug)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            Some(path) => Ok(Self::Unix(path.into())),
            None => text.parse().map(Self::Tcp).map_err(|_| "expected IP:PORT or unix:PATH"),
        }
    }
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

pub type Socket = Either<TcpStream, UnixStream>;

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // Deeper than the default, for the moment when every client reconnects at once.
        socket.listen(4096)
    };
    listen().with_context(|| {
        format!(
            "could not listen on {address}; stop what is using it, or pick another with --listen"
        )
    })
}

impl Listener {
    pub fn bind(address: &Address) -> Result<Self> {
        let path = match address {
            Address::Tcp(address) => return bind(*address).map(Self::Tcp),
            Address::Unix(path) => path,
        };
        let is_left_by_a_crash =
            path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
                && std::os::unix::net::UnixStream::connect(path)
                    .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
        if is_left_by_a_crash {
            std::fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)
            .with_context(|| format!("could not listen on {}", path.display()))?;
        if let Some(&mode) = SOCKET_MODE.get() {
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))?;
        }
        Ok(Self::Unix(listener, path.clone()))
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(match self {
            Self::Tcp(listener) => format!("http://{}", listener.local_addr()?),
            Self::Unix(_, path) => format!("unix:{}", path.display()),
        })
    }

    /// Whether other instances could forward writes there.
    pub fn is_reachable_at_its_url(&self) -> bool {
        matches!(self, Self::Tcp(listener) if listener.local_addr().is_ok_and(|address| !address.ip().is_unspecified()))
    }

    /// Hands each connection and its peer to `take`, which spawns its task among the open ones or turns
    /// it away. After `stop`, waits a while for those to end.
    pub async fn serve<F: Future<Output = ()>>(
        self,
        stop: &CancellationToken,
        mut take: impl FnMut(Socket, Option<IpAddr>, &TaskTracker) -> F,
    ) {
        let open = TaskTracker::new();
        while let Some(accepted) = stop.run_until_cancelled(self.accept()).await {
            match accepted {
                Ok((socket, peer)) => take(socket, peer, &open).await,
                Err(error) => {
                    tracing::warn!(%error, "could not accept a connection");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
        drop(self);
        open.close();
        if tokio::time::timeout(DRAIN_DEADLINE, open.wait()).await.is_err() {
            tracing::warn!("gave up waiting for {} connection(s)", open.len());
        }
    }

    async fn accept(&self) -> io::Result<(Socket, Option<IpAddr>)> {
        Ok(match self {
            Self::Tcp(listener) => {
                let (socket, peer) = listener.accept().await?;
                let _ = socket.set_nodelay(true);
                (Either::Left(socket), Some(peer.ip()))
            }
            Self::Unix(listener, _) => (Either::Right(listener.accept().await?.0), None),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = std::fs::remove_file(path);
        }
    }
}
