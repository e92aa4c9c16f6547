//! Stands between the reference AppView and its data plane. It answers what is asked about blocks, and
//! passes every other call on unread. When it cannot know, it asks upstream; an empty answer is never
//! made up.

mod accepted;
mod grpc;
mod messages;
mod relations;
mod server;
mod upstream;

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use axum::http::uri::Authority;
use grpc::{Call, Reply, framed};
use ipnet::IpNet;
use messages::{
    BlockExistenceReply, BlockExistenceRequest, Relationship, RelationshipsReply,
    RelationshipsRequest,
};
use prost::Message;
use relations::Relations;
pub use server::serve;
use strum::{EnumCount, IntoEnumIterator};
use upstream::Upstream;
pub use upstream::Version;

use crate::{
    graph::Flags, lookup::Pair, server::budget::Share, sieve::Sieve, source::appview::Follows,
};

const MAX_PAIRS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Mode {
    /// Upstream's, counting where ours differ
    Shadow,
    /// Ours, or upstream's when we cannot know
    Serve,
    /// Ours or none, where upstream's are not to be trusted
    Sole,
}

pub struct Options {
    pub upstream: Authority,
    pub version: Version,
    pub mode: Mode,
    /// With none, loopback.
    pub allowed: Vec<IpNet>,
    pub max_connections: usize,
    /// With these, relationships need nothing of upstream while we have all mutes.
    pub follows: Option<Arc<Follows>>,
}

#[derive(Clone, Copy, strum::EnumCount, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
enum Outcome {
    Answered,
    /// Those of the answered for which upstream did not run its query.
    Spared,
    PassedThrough,
    /// We could not know.
    FellBack,
    Unavailable,
    /// In shadow mode, by the worst difference in each call.
    Agreed,
    /// Mutes were asked for too, and we could not compare them.
    AgreedOnBlocks,
    OnlyOurs,
    /// Upstream also names lists that are void, which the AppView then ignores.
    OnlyTheirsByList,
    OnlyTheirs,
    RefusedConnections,
    /// The database did not give the follows, so upstream did.
    FollowsFailed,
}

#[derive(Default)]
pub struct Outcomes([AtomicU64; Outcome::COUNT]);

impl Outcomes {
    fn count(&self, outcome: Outcome) {
        self.0[outcome as usize].fetch_add(1, Relaxed);
    }

    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Outcome::iter().map(|outcome| (outcome.into(), self.0[outcome as usize].load(Relaxed)))
    }
}

pub struct DataPlane {
    sieve: Sieve,
    upstream: Upstream,
    options: Options,
    pub outcomes: Arc<Outcomes>,
}

impl DataPlane {
    pub fn new(sieve: Sieve, options: Options) -> Self {
        Self {
            sieve,
            upstream: Upstream::new(options.upstream.clone(), options.version),
            options,
            outcomes: Arc::default(),
        }
    }

    fn admits(&self, peer: IpAddr, connections: usize) -> bool {
        let (peer, Options { allowed, max_connections, .. }) = (peer.to_canonical(), &self.options);
        let is_allowed = if allowed.is_empty() {
            peer.is_loopback()
        } else {
            allowed.iter().any(|network| network.contains(&peer))
        };
        let is_admitted = is_allowed && connections < *max_connections;
        if !is_admitted {
            self.outcomes.count(Outcome::RefusedConnections);
        }
        is_admitted
    }

    async fn answer(&self, call: &Call) -> Reply {
        match call.head.uri.path() {
            "/bsky.Service/GetBlockExistence" => self.block_existence(call).await,
            "/bsky.Service/GetRelationships" => self.relationships(call).await,
            _ => match self.upstream.send(call, false).await {
                Ok(reply) => self.counted(Outcome::PassedThrough, reply),
                Err(error) => {
                    self.unavailable(&format!("the upstream data plane failed: {error:#}"))
                }
            },
        }
    }

    fn counted(&self, outcome: Outcome, reply: Reply) -> Reply {
        self.outcomes.count(outcome);
        reply
    }

    fn sparing(&self, reply: Reply) -> Reply {
        self.outcomes.count(Outcome::Spared);
        self.counted(Outcome::Answered, reply)
    }

    fn unavailable(&self, cause: &str) -> Reply {
        self.counted(
            Outcome::Unavailable,
            Reply::failure(Reply::UNAVAILABLE, &format!("blocksieve: {cause}")),
        )
    }

    /// Our answer, or why there is none that is known to be whole.
    async fn ours<'a>(
        &self,
        call: &Call,
        pairs: Option<&'a [Pair<'a>]>,
        asked: Flags,
    ) -> Result<Relations<'a>, String> {
        let pairs = pairs
            .filter(|pairs| pairs.len() <= MAX_PAIRS)
            .ok_or("the call is not plain protobuf, or too many pairs are in it or in flight")?;
        // Where upstream may answer, a better answer than a stale one of ours is at hand.
        let asked = match self.options.mode {
            Mode::Sole => asked,
            _ => self.sieve.fresh(asked).ok_or("the stream is disconnected or behind")?,
        };
        let reading =
            self.sieve.enter_to_overrule(asked).await.map_err(|error| error.to_string())?;
        let mut answer = reading.check(pairs).await.map_err(|error| error.to_string())?;
        if self.options.mode != Mode::Shadow {
            let rivals = reading.rivals(pairs, &answer).await.map_err(|error| error.to_string())?;
            let lists = Vec::from_iter(BTreeSet::from_iter(rivals.values().flatten()));
            if !lists.is_empty() {
                let accepted = accepted::among(&lists, &self.upstream, call).await;
                let accepted = accepted.map_err(|error| {
                    format!("could not ask the upstream data plane about lists: {error:#}")
                })?;
                answer.prefer(&rivals, |list| accepted.contains(list));
            }
        }
        Ok(Relations { pairs, answer, asked: reading.flags })
    }

    /// Upstream's reply stands in for ours, if it may and it can.
    async fn fall_back(
        &self,
        cause: &str,
        theirs: impl Future<Output = anyhow::Result<Reply>>,
    ) -> Reply {
        if self.options.mode == Mode::Sole {
            return self.unavailable(cause);
        }
        match theirs.await {
            Ok(reply) if reply.is_success() => self.counted(Outcome::FellBack, reply),
            _ => self.unavailable(&format!("{cause}, and the upstream data plane failed too")),
        }
    }

    async fn block_existence(&self, call: &Call) -> Reply {
        let mut share = Share::default();
        let request = call.message::<BlockExistenceRequest>(MAX_PAIRS, &mut share);
        let pairs: Option<Vec<_>> = request.as_ref().and_then(|request| {
            request
                .pairs
                .iter()
                .map(|pair| str::from_utf8(&pair.a).ok().zip(str::from_utf8(&pair.b).ok()))
                .collect()
        });
        let (ours, theirs) =
            (self.ours(call, pairs.as_deref(), Flags::BLOCKS), self.upstream.send(call, true));
        if self.options.mode != Mode::Shadow {
            return match ours.await {
                Ok(ours) => self.sparing(Reply::of(&ours.block_existence(), share)),
                Err(cause) => self.fall_back(&cause, theirs).await,
            };
        }
        self.shadow(Flags::BLOCKS, ours, theirs, |reply| {
            Some(
                reply
                    .message::<BlockExistenceReply>(2 * MAX_PAIRS, &mut share)?
                    .blocks
                    .iter()
                    .map(Flags::from)
                    .collect(),
            )
        })
        .await
    }

    async fn relationships(&self, call: &Call) -> Reply {
        let mut share = Share::default();
        let request = call.message::<RelationshipsRequest>(1 + MAX_PAIRS, &mut share);
        let pairs: Option<Vec<_>> = request.as_ref().map(|request| {
            request.targets.iter().map(|target| (&*request.actor, &**target)).collect()
        });
        let (ours, theirs) =
            (self.ours(call, pairs.as_deref(), Flags::ALL), self.upstream.send(call, true));
        if self.options.mode == Mode::Shadow {
            if let Some((follows, request)) = self.options.follows.clone().zip(request.clone()) {
                // To show whether it works, and what it costs the database. It delays nothing.
                let outcomes = self.outcomes.clone();
                tokio::spawn(async move { read_follows(&follows, &request, &outcomes).await });
            }
            let flags_of =
                |encoded: &Vec<u8>| Some(Flags::from(&Relationship::decode(&encoded[..]).ok()?));
            return self
                .shadow(Flags::ALL, ours, theirs, |reply| {
                    reply
                        .message::<RelationshipsReply>(MAX_PAIRS, &mut share)?
                        .relationships
                        .iter()
                        .map(flags_of)
                        .collect()
                })
                .await;
        }
        let both = match self.options.follows.as_ref().zip(request.as_ref()) {
            None => tokio::join!(ours, theirs),
            Some((follows, request)) => {
                let ours = ours.await;
                if let Some(ours) = ours.as_ref().ok().filter(|ours| ours.asked == Flags::ALL)
                    && let Some(follows) = read_follows(follows, request, &self.outcomes).await
                {
                    return self.sparing(Reply::of(&ours.relationships(follows), share));
                }
                (ours, theirs.await)
            }
        };
        let (ours, mut reply) = match both {
            (Err(cause), theirs) => return self.fall_back(&cause, async { theirs }).await,
            (_, Err(error)) => {
                return self.unavailable(&format!(
                    "the upstream data plane, which has the follows, failed: {error:#}"
                ));
            }
            (_, Ok(failure)) if !failure.is_success() => {
                return self.counted(Outcome::PassedThrough, failure);
            }
            (Ok(ours), Ok(reply)) => (ours, reply),
        };
        let Some(mut merged) = reply
            .message::<RelationshipsReply>(MAX_PAIRS, &mut share)
            .filter(|theirs| theirs.relationships.len() == ours.pairs.len())
        else {
            return self.unavailable("the upstream data plane's reply does not fit the call");
        };
        for (at, encoded) in merged.relationships.iter_mut().enumerate() {
            ours.relationship(at).encode(encoded).expect("a vector grows");
        }
        reply.body = framed(&merged, share);
        self.counted(Outcome::Answered, reply)
    }

    /// Serves upstream's reply. Ours is compared with it if it is ready by then, so it delays nothing.
    async fn shadow<'a>(
        &self,
        wanted: Flags,
        ours: impl Future<Output = Result<Relations<'a>, String>>,
        theirs: impl Future<Output = anyhow::Result<Reply>>,
        flags_of: impl FnOnce(&Reply) -> Option<Vec<Flags>>,
    ) -> Reply {
        let mut theirs = std::pin::pin!(theirs);
        let (ours, theirs) = tokio::select! {
            biased;
            ours = ours => (ours.ok(), theirs.await),
            theirs = &mut theirs => (None, theirs),
        };
        let reply = match theirs {
            Ok(reply) => reply,
            Err(error) => {
                return self.unavailable(&format!("the upstream data plane failed: {error:#}"));
            }
        };
        let Some((ours, theirs)) = ours.zip(flags_of(&reply)) else {
            return self.counted(Outcome::FellBack, reply);
        };
        let (only_ours, only_theirs) = ours.differences(&theirs);
        let by_list = Flags::BLOCKING_BY_LIST | Flags::BLOCKED_BY_LIST | Flags::MUTED_BY_LIST;
        let outcome = if !(only_theirs - by_list).is_empty() {
            Outcome::OnlyTheirs
        } else if !only_theirs.is_empty() {
            Outcome::OnlyTheirsByList
        } else if !only_ours.is_empty() {
            Outcome::OnlyOurs
        } else if ours.asked == wanted {
            Outcome::Agreed
        } else {
            Outcome::AgreedOnBlocks
        };
        self.counted(outcome, reply)
    }
}

async fn read_follows(
    follows: &Follows,
    request: &RelationshipsRequest,
    outcomes: &Outcomes,
) -> Option<Vec<[Option<String>; 2]>> {
    let error = match follows.between(&request.actor, &request.targets).await {
        Ok(found) => return Some(found),
        Err(error) => error,
    };
    let failures = 1 + outcomes.0[Outcome::FollowsFailed as usize].fetch_add(1, Relaxed);
    // Ever more seldom, since every page may fail.
    if failures.is_power_of_two() {
        tracing::warn!(failures, "could not read follows from --appview-db: {error:#}");
    }
    None
}
