//! Asks each server when it started and what time it is, and keeps recovery's record.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use scylla::{
    cluster::Node,
    policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy},
    statement::prepared::PreparedStatement,
};
use serde::{Deserialize, Serialize};

use super::{Scylla, unavailable};
use crate::{
    graph::Micros,
    store::{Nodes, Position, RecoveryRecord, Redo, Result, StoreError},
};

/// How long the other servers are waited for once one has answered.
const STRAGGLERS: Duration = Duration::from_millis(500);

/// The servers' time, as last read, carried forward by a clock that nobody can set.
pub struct Clock(Mutex<(Micros, Instant)>);

impl Default for Clock {
    fn default() -> Self {
        Self(Mutex::new((Micros::now(), Instant::now())))
    }
}

impl Clock {
    pub fn now(&self) -> Micros {
        let (time, read) = *self.0.lock().expect("never held across a panic");
        time.plus(read.elapsed())
    }
}

/// Fails only if no server answers.
pub async fn survey(store: &Scylla) -> Result<Nodes> {
    let cluster = store.session.get_cluster_state();
    let local = cluster.get_nodes_info().iter();
    let local = local.filter(|node| node.datacenter.as_deref() == Some(&store.datacenter));
    let mut replies: FuturesUnordered<_> =
        local.clone().cloned().map(|node| ask(store, node)).collect();
    let (mut nodes, mut clocks) = (Nodes::new(), Vec::new());
    let mut failure = unavailable("no server is known");
    let mut patience = Duration::MAX;
    while let Ok(Some(reply)) = tokio::time::timeout(patience, replies.next()).await {
        match reply {
            Ok((name, start, time)) => {
                nodes.insert(name, start);
                clocks.push((time, Instant::now()));
                patience = STRAGGLERS;
            }
            Err(error) => failure = error,
        }
    }
    let (responsive, silent): (Vec<_>, Vec<_>) =
        local.cloned().partition(|node| nodes.contains_key(&node.host_id.to_string()));
    *store.responsive.lock().expect("never held across a panic") =
        if silent.is_empty() { Vec::new() } else { responsive };
    // The median, so that one server's wrong clock is outvoted too.
    clocks.sort();
    let clock = *clocks.get(clocks.len().saturating_sub(1) / 2).ok_or(failure)?;
    *store.clock.0.lock().expect("never held across a panic") = clock;
    Ok(nodes)
}

pub fn sent_only_to(node: Arc<Node>, statement: &PreparedStatement) -> PreparedStatement {
    let mut statement = statement.clone();
    statement.set_load_balancing_policy(Some(SingleTargetLoadBalancingPolicy::new(
        NodeIdentifier::Node(node),
        None,
    )));
    statement
}

async fn ask(store: &Scylla, node: Arc<Node>) -> Result<(String, i64, Micros)> {
    let (name, statement) = (node.host_id.to_string(), sent_only_to(node, &store.statements.node));
    let reply = store.select(&statement, (), Ok::<(i32, i64), _>).await?.pop();
    let (start, millis) = reply.ok_or_else(|| unavailable("a server is still starting"))?;
    Ok((name, start.into(), Micros(millis * 1000)))
}

#[derive(Serialize, Deserialize)]
struct StoredSoundness {
    version: u64,
    losses: u64,
    nodes: Nodes,
    synced: Position,
    redo: Option<(Position, Vec<String>)>,
}

pub fn to_soundness((json,): (String,)) -> Result<RecoveryRecord> {
    let StoredSoundness { version, losses, nodes, synced, redo } =
        serde_json::from_str(&json).map_err(StoreError::damaged)?;
    let redo = redo.map(|(next, leaving)| Redo { next, leaving });
    Ok(RecoveryRecord { version, losses, nodes, synced, redo })
}

pub fn soundness_json(
    RecoveryRecord { version, losses, nodes, synced, redo }: RecoveryRecord,
) -> String {
    let redo = redo.map(|Redo { next, leaving }| (next, leaving));
    serde_json::to_string(&StoredSoundness { version, losses, nodes, synced, redo })
        .expect("a row always serializes")
}
