//! Stands between an instance and the real CQL server, to cut or stall the line.

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Site, cql_server};

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    Open,
    /// Connections stay up and nothing passes.
    Stalled,
    Cut,
}

pub struct Proxy {
    /// The same keyspace, reached through the proxy.
    pub site: Site,
    line: watch::Sender<Line>,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(site: &Site) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = site
            .store
            .as_ref()
            .unwrap()
            .replace(&cql_server(), &listener.local_addr().unwrap().to_string());
        let (line, state) = watch::channel(Line::Open);
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, state.clone()));
            }
        });
        Self { site: Site::on(Some(url)), line, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn set(&self, line: Line) {
        self.line.send_replace(line);
    }
}

async fn relay(mut client: TcpStream, mut line: watch::Receiver<Line>) -> Option<()> {
    let mut server = TcpStream::connect(cql_server()).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let mut copying = std::pin::pin!(tokio::io::copy_bidirectional(&mut client, &mut server));
    loop {
        let state = *line.borrow_and_update();
        if state == Line::Cut {
            return None;
        }
        tokio::select! {
            _ = &mut copying, if state == Line::Open => return None,
            changed = line.changed() => changed.ok()?,
        }
    }
}
