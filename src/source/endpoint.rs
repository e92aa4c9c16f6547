//! A stream's URL, and the protocol that its path implies.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio_tungstenite::tungstenite::{self, client::IntoClientRequest, handshake::client::Request};
use url::Url;

use crate::graph::{Collection, Did};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    JetstreamV1,
    JetstreamV2,
    Firehose,
    Tap,
    Labels,
}

impl Protocol {
    const STREAMS: [Self; 4] = [Self::JetstreamV2, Self::JetstreamV1, Self::Firehose, Self::Tap];

    pub fn path(self) -> &'static str {
        match self {
            Self::JetstreamV1 => "/subscribe",
            Self::JetstreamV2 => "/xrpc/network.bsky.jetstream.subscribeEvents",
            Self::Firehose => "/xrpc/com.atproto.sync.subscribeRepos",
            Self::Tap => "/channel",
            Self::Labels => "/xrpc/com.atproto.label.subscribeLabels",
        }
    }

    /// How the names of its notes begin. Stored, so never to be changed.
    fn note_prefix(self) -> &'static str {
        match self {
            Self::JetstreamV1 => "stream:jetstream1",
            Self::JetstreamV2 => "stream:jetstream2",
            Self::Firehose => "stream:firehose",
            Self::Tap => "stream:tap",
            Self::Labels => "labeler",
        }
    }

    pub fn is_jetstream(self) -> bool {
        matches!(self, Self::JetstreamV1 | Self::JetstreamV2)
    }
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub protocol: Protocol,
    url: Url,
    /// Labelers that this host may not speak for, because the operator has named theirs.
    pub foreign_labelers: Vec<Did>,
    /// Whether there is somewhere to fetch an account from, when this host may not have told all.
    pub can_fetch: bool,
    /// Whether its host may have nothing to send, so that silence after a replay is not lag.
    pub is_quiet: bool,
    /// Whether it is private, and its mute records are all the mutes. Otherwise anyone can publish one.
    pub has_mutes: bool,
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url =
            Url::parse(text).map_err(|error| format!("{error}; expected ws://… or wss://…"))?;
        if !matches!(url.scheme(), "ws" | "wss") {
            return Err("expected ws://… or wss://…".into());
        }
        let path = url.path().trim_end_matches('/');
        let Some(protocol) =
            Protocol::STREAMS.into_iter().find(|known| path.ends_with(known.path()))
        else {
            let paths = Protocol::STREAMS.map(Protocol::path).join(", ");
            return Err(format!("the path picks the protocol, and must end in one of {paths}"));
        };
        // Each of these would hide events, or send them in a form that is not decoded here.
        let refused = [
            "cursor",
            "maxMessageSizeBytes",
            "kinds",
            "compress",
            "zstdDictionary",
            "requireHello",
        ];
        match url.query_pairs().find(|(name, _)| refused.contains(&&**name)) {
            Some((name, _)) if name == "cursor" => Err("give the cursor with --cursor".into()),
            Some((name, _)) => Err(format!("remove {name} from the URL: events would be lost")),
            None => Ok(Self::new(protocol, url)),
        }
    }
}

/// Without credentials or query, either of which may be secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}{}", self.url.scheme(), self.host(), self.url.path())
    }
}

impl Endpoint {
    fn new(protocol: Protocol, url: Url) -> Self {
        let is_quiet = matches!(protocol, Protocol::Tap | Protocol::Labels);
        Self {
            protocol,
            url,
            foreign_labelers: Vec::new(),
            can_fetch: false,
            is_quiet,
            has_mutes: false,
        }
    }

    /// The same socket, with its messages compressed by this dictionary.
    pub(super) fn with_dictionary(&self, id: u32) -> Self {
        let mut endpoint = self.clone();
        endpoint.url.query_pairs_mut().append_pair("zstdDictionary", &id.to_string());
        endpoint
    }

    pub fn is_encrypted(&self) -> bool {
        self.url.scheme() == "wss"
    }

    /// The socket of a service that the operator named by its HTTP or websocket address.
    pub fn on(service: &Url, protocol: Protocol) -> Self {
        let mut url = service.clone();
        let _ =
            url.set_scheme(if matches!(service.scheme(), "https" | "wss") { "wss" } else { "ws" });
        let prefix = service.path().trim_end_matches('/').trim_end_matches(protocol.path());
        url.set_path(&format!("{prefix}{}", protocol.path()));
        Self::new(protocol, url)
    }

    /// The HTTP address of the same service.
    pub fn service(&self) -> Url {
        let mut url = self.url.clone();
        let _ = url.set_scheme(if self.url.scheme() == "wss" { "https" } else { "http" });
        url.set_path(self.url.path().trim_end_matches('/').trim_end_matches(self.protocol.path()));
        url.set_query(None);
        url
    }

    /// Likewise, without credentials.
    pub fn shown_service(&self) -> String {
        let url = self.service();
        format!("{}://{}{}", url.scheme(), self.host(), url.path().trim_end_matches('/'))
    }

    pub fn host(&self) -> &str {
        super::xrpc::host_of(&self.url)
    }

    /// Cursors mean something only to one protocol on one host.
    pub fn note_name(&self) -> String {
        format!("{}:{}", self.protocol.note_prefix(), self.host())
    }

    pub(super) fn request(&self, cursor: Option<u64>) -> tungstenite::Result<Request> {
        let mut url = self.url.clone();
        let _ = (url.set_username(""), url.set_password(None));
        let filter = match self.protocol {
            Protocol::JetstreamV1 => Some("wantedCollections"),
            Protocol::JetstreamV2 => Some("collections"),
            _ => None,
        };
        for collection in Collection::STREAMED {
            if let Some(filter) = filter {
                url.query_pairs_mut().append_pair(filter, collection.nsid());
            }
        }
        if let Some(cursor) = cursor {
            url.query_pairs_mut().append_pair("cursor", &cursor.to_string());
        }
        let mut request = url.as_str().into_client_request()?;
        if let Some(password) = self.url.password() {
            let login = format!("{}:{password}", self.url.username());
            let login: Vec<u8> = percent_encoding::percent_decode_str(&login).collect();
            let header = format!("Basic {}", BASE64_STANDARD.encode(login));
            request.headers_mut().insert("authorization", header.parse()?);
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_in_a_header_and_are_never_shown() {
        let endpoint: Endpoint =
            "ws://admin:p%40ss@127.0.0.1:2480/channel?key=secret".parse().unwrap();
        assert_eq!(endpoint.to_string(), "ws://127.0.0.1:2480/channel");
        let request = endpoint.request(None).unwrap();
        assert_eq!(request.uri(), "ws://127.0.0.1:2480/channel?key=secret");
        assert_eq!(request.headers()["authorization"], "Basic YWRtaW46cEBzcw==");
    }

    #[test]
    fn urls_that_would_lose_events_are_refused() {
        for tail in [
            "/",
            "/subscribe?cursor=1",
            "/subscribe?maxMessageSizeBytes=9",
            "/subscribe?compress=true",
        ] {
            assert!(format!("ws://localhost{tail}").parse::<Endpoint>().is_err(), "{tail}");
        }
    }
}
