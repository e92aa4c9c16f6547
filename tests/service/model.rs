//! The service agrees with a plain model, however events are repeated, reordered and batched, and
//! through restarts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use blocksieve::unstable::{
    ServeArgs,
    app::Service,
    from_flags,
    graph::{Event, Flags, Micros, MuteScope},
    source::{Protocol, wire},
};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::support::*;

on_both_stores!(agrees_with_the_model);

const ACCOUNTS: usize = 4;

/// A list is its owner and a key.
type List = (usize, u8);

#[derive(Clone, Debug)]
enum Step {
    Block { actor: usize, key: u8, subject: usize },
    List { list: List, modlist: bool },
    Item { author: usize, key: u8, list: List, member: usize },
    Subscribe { actor: usize, key: u8, list: List },
    Delete { author: usize, collection: &'static str, key: u8 },
    Status { account: usize, status: &'static str },
}

#[derive(Clone, Debug)]
struct Mute {
    actor: usize,
    subject: Result<usize, List>,
    scope: Option<u8>,
}

#[derive(Clone, Debug)]
struct Case {
    steps: Vec<Step>,
    mutes: Vec<Mute>,
    /// Seeds the order, repeats, batches and restarts.
    disorder: u64,
}

fn cases() -> impl Strategy<Value = Case> {
    let (account, key) = (|| 0..ACCOUNTS, || 0..3u8);
    let list = || (0..2usize, 0..2u8);
    let collection = prop::sample::select(&["block", "list", "listitem", "listblock"][..]);
    let status = prop::sample::select(
        &["active", "active", "active", "deactivated", "takendown", "deleted", "odd"][..],
    );
    let step = prop_oneof![
        3 => (account(), key(), account()).prop_map(|(actor, key, subject)| Step::Block { actor, key, subject }),
        3 => (list(), prop::bool::weighted(0.8)).prop_map(|(list, modlist)| Step::List { list, modlist }),
        4 => (key(), list(), account()).prop_map(|(key, list, member)| Step::Item { author: list.0, key, list, member }),
        1 => (account(), key(), list(), account()).prop_map(|(author, key, list, member)| Step::Item { author, key, list, member }),
        3 => (account(), key(), list()).prop_map(|(actor, key, list)| Step::Subscribe { actor, key, list }),
        3 => (account(), collection, key()).prop_map(|(author, collection, key)| Step::Delete { author, collection, key }),
        1 => (account(), status).prop_map(|(account, status)| Step::Status { account, status }),
    ];
    let mute =
        (account(), prop::result::maybe_ok(account(), list()), prop::option::weighted(0.7, 0..4u8));
    let mutes = vec(mute.prop_map(|(actor, subject, scope)| Mute { actor, subject, scope }), 0..12);
    (vec(step, 1..80), mutes, any::<u64>()).prop_map(|(steps, mutes, disorder)| Case {
        steps: as_hosts_allow(steps),
        mutes,
        disorder,
    })
}

/// A host takes no commits from an inactive account.
fn as_hosts_allow(mut steps: Vec<Step>) -> Vec<Step> {
    let mut inactive = BTreeSet::new();
    steps.retain(|step| match *step {
        Step::Block { actor: author, .. }
        | Step::List { list: (author, _), .. }
        | Step::Item { author, .. }
        | Step::Subscribe { actor: author, .. }
        | Step::Delete { author, .. } => !inactive.contains(&author),
        Step::Status { account, status } => {
            match status {
                "odd" => {}
                "active" => _ = inactive.remove(&account),
                _ => _ = inactive.insert(account),
            }
            true
        }
    });
    steps
}

/// Applies the steps in their true order.
#[derive(Default)]
struct Model {
    records: BTreeMap<(usize, &'static str, u8), Step>,
    inactive: BTreeSet<usize>,
    mutes: BTreeMap<(usize, Result<usize, List>), u8>,
}

impl Model {
    fn of(case: &Case) -> Self {
        let mut model = Self::default();
        for step in &case.steps {
            let mut put = |key| _ = model.records.insert(key, step.clone());
            match *step {
                Step::Block { actor, key, .. } => put((actor, "block", key)),
                Step::List { list, .. } => put((list.0, "list", list.1)),
                Step::Item { author, key, .. } => put((author, "listitem", key)),
                Step::Subscribe { actor, key, .. } => put((actor, "listblock", key)),
                Step::Delete { author, collection, key } => {
                    _ = model.records.remove(&(author, collection, key))
                }
                Step::Status { status: "odd", .. } => {}
                Step::Status { account, status: "active" } => _ = model.inactive.remove(&account),
                Step::Status { account, status } => {
                    model.inactive.insert(account);
                    model.records.retain(|key, _| status != "deleted" || key.0 != account);
                }
            }
        }
        for Mute { actor, subject, scope } in &case.mutes {
            model.mutes.remove(&(*actor, *subject));
            model.mutes.extend(scope.map(|scope| ((*actor, *subject), scope)));
        }
        model
    }

    fn any(&self, holds: impl Fn(&Step) -> bool) -> bool {
        self.records.values().any(holds)
    }

    fn lists(&self, on: List, who: usize) -> bool {
        !self.inactive.contains(&on.0)
            && self.any(|step| matches!(*step, Step::List { list, modlist: true } if list == on))
            && self.any(|step| matches!(*step, Step::Item { author, list, member, .. } if (author, list, member) == (on.0, on, who)))
    }

    fn flags(&self, a: usize, b: usize) -> Vec<&'static str> {
        let blocks = |from, to| {
            self.any(|step| matches!(*step, Step::Block { actor, subject, .. } if (actor, subject) == (from, to)))
        };
        let by_list = |from, to| {
            self.any(|step| matches!(*step, Step::Subscribe { actor, list, .. } if actor == from && self.lists(list, to)))
        };
        let muted_by_list =
            self.mutes.keys().any(|key| key.0 == a && key.1.is_err_and(|list| self.lists(list, b)));
        let scope = self.mutes.get(&(a, Ok(b))).copied();
        let scoped = |bit: u8| !muted_by_list && scope.is_some_and(|scope| scope & bit != 0);
        let flags = [
            blocks(a, b),
            blocks(b, a),
            by_list(a, b),
            by_list(b, a),
            scope == Some(0),
            muted_by_list,
            scoped(1),
            scoped(2),
        ];
        Flags::ALL
            .names()
            .zip(flags)
            .filter(|&(_, is_set)| is_set && a != b)
            .map(|(name, _)| name)
            .collect()
    }
}

/// Each case has accounts of its own, so that cases can share a store.
struct Names(u64);

impl Names {
    fn account(&self, number: usize) -> String {
        did(&format!("{:x}-{number}", self.0))
    }

    fn list(&self, (owner, key): List) -> String {
        list_uri(&self.account(owner), &key.to_string())
    }

    /// Through the real decoder.
    fn event(&self, step: &Step, number: u64) -> Option<Event> {
        let (name, time) =
            (|number| self.account(number), Micros(1_750_000_000_000_000 + number as i64));
        let mut event = match *step {
            Step::Block { actor, key, subject } => {
                block(&name(actor), &name(subject), &key.to_string(), number)
            }
            Step::List { list: (owner, key), modlist } => list(
                &name(owner),
                &key.to_string(),
                if modlist { "modlist" } else { "curatelist" },
                number,
            ),
            Step::Item { author, key, list, member } => {
                item(&name(author), &self.list(list), &name(member), &key.to_string(), number)
            }
            Step::Subscribe { actor, key, list } => {
                subscribe(&name(actor), &self.list(list), &key.to_string(), number)
            }
            Step::Delete { author, collection, key } => {
                delete(&name(author), collection, &key.to_string(), number)
            }
            Step::Status { account: number, status } => account(&name(number), status),
        };
        event["time_us"] = json!(time.0);
        if let Some(account) = event.get_mut("account") {
            account["time"] = json!(time.to_string());
        }
        let mut decoded = wire::Decoded::default();
        wire::decode(Protocol::JetstreamV1, event.to_string().as_bytes(), &mut decoded);
        assert_eq!(decoded.refused, [""; 0]);
        decoded.events.pop()
    }

    fn mute(&self, mute: &Mute) -> Event {
        let subject =
            mute.subject.map_or_else(|list| self.list(list), |account| self.account(account));
        Event::Mute {
            actor: self.account(mute.actor).parse().unwrap(),
            subject: subject.parse().unwrap(),
            scope: mute.scope.map(MuteScope::from_bits),
        }
    }
}

async fn start(site: &Site) -> Service {
    let flags =
        site.flags().into_iter().chain(["--listen", "127.0.0.1:0", "--store-timeout", "20s"]);
    // The previous instance's last task may still be letting go of the directory.
    eventually(async || from_flags::<ServeArgs>(flags.clone()).unwrap().start().await.ok()).await
}

async fn try_case(
    site: &Site,
    mut service: Service,
    case: &Case,
) -> (Service, Result<(), TestCaseError>) {
    let (names, mut random) = (Names(fastrand::u64(..)), fastrand::Rng::with_seed(case.disorder));
    let all = case.steps.iter().zip(1..).filter_map(|(step, number)| names.event(step, number));
    // What a deletion erases goes by the order of arrival, so the events of such an account keep theirs.
    let deleted = Vec::from_iter(case.steps.iter().filter_map(|step| match step {
        Step::Status { account, status: "deleted" } => Some(names.account(*account)),
        _ => None,
    }));
    let (in_order, mut events): (Vec<_>, Vec<_>) =
        all.partition(|event| deleted.contains(&event.author().unwrap().to_string()));
    events.extend(events.clone().into_iter().filter(|_| random.bool()));
    random.shuffle(&mut events);
    let mut places = Vec::from_iter(in_order.iter().map(|_| random.usize(..=events.len())));
    places.sort();
    for (event, place) in in_order.into_iter().zip(places).rev() {
        events.insert(place, event);
    }
    let mut mutes = case.mutes.iter().map(|mute| names.mute(mute));

    while !events.is_empty() || mutes.len() > 0 {
        let mut batch = Vec::from_iter(events.drain(..events.len().min(random.usize(1..30))));
        batch.extend(mutes.by_ref().take(random.usize(..4)));
        service.api.ingest.submit(Arc::new(batch), None).await.unwrap();
        match random.u8(..16) {
            0 => service.node.holdings.gate.rebuild().await.unwrap(),
            restart @ (1 | 2) => {
                drop(service.api);
                service.node.run_until(async {}).await.unwrap();
                if restart == 2 {
                    let _ = std::fs::remove_file(site.path().join("gate.snapshot"));
                }
                service = start(site).await;
            }
            _ => {}
        }
    }

    eventually(async || service.node.coverage.is_warm().then_some(())).await;
    let (model, dids) =
        (Model::of(case), (0..ACCOUNTS).map(|number| names.account(number)).collect::<Vec<_>>());
    let numbers: Vec<_> = (0..ACCOUNTS).flat_map(|a| (0..ACCOUNTS).map(move |b| (a, b))).collect();
    let pairs: Vec<_> = numbers.iter().map(|&(a, b)| (&*dids[a], &*dids[b])).collect();
    let mut ours = vec![Vec::new(); pairs.len()];
    let ask = blocksieve::Ask::from(Flags::ALL).allow(blocksieve::Caveats::all());
    for (index, flags) in
        service.node.sieve.enter(ask).await.unwrap().check(&pairs).await.unwrap().matches
    {
        ours[index] = flags.names().collect();
    }
    let expected: Vec<_> = numbers.iter().map(|&(a, b)| model.flags(a, b)).collect();
    let verdict = (ours == expected)
        .then_some(())
        .ok_or_else(|| TestCaseError::fail(format!("{ours:?} is not {expected:?}")));
    (service, verdict)
}

async fn agrees_with_the_model(site: Site) {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let service = std::cell::Cell::new(Some(start(&site).await));
    let config = Config {
        cases: if site.store.is_some() { 24 } else { 64 },
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 200,
        failure_persistence: None,
        ..Config::default()
    };
    let run_case = |case| {
        let (running, verdict) = tokio::runtime::Handle::current().block_on(try_case(
            &site,
            service.take().unwrap(),
            &case,
        ));
        service.set(Some(running));
        verdict
    };
    tokio::task::block_in_place(|| TestRunner::new(config).run(&cases(), run_case)).unwrap();
}
