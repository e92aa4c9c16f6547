//! Made-up servers for a synthetic network: a directory, and PDSes that page and limit as the reference does.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use blocksieve::unstable::sim::Network;
use serde_json::{Value, json};

const DELAY: Duration = Duration::from_millis(50);
/// About as many as Bluesky runs.
const SERVERS: usize = 64;
/// The reference's limit for one address.
pub const REQUESTS: u64 = 3000;
pub const WINDOW: Duration = Duration::from_secs(300);

#[derive(Default)]
struct Repository {
    /// For each collection and key, the event that made the record.
    records: BTreeMap<(String, String), u64>,
    status: Option<String>,
}

pub struct Graph {
    network: Network,
    repositories: HashMap<String, Repository>,
}

impl Graph {
    pub fn new(network: Network) -> Self {
        let mut repositories = HashMap::<String, Repository>::new();
        for number in 0..network.edges {
            let event: Value = serde_json::from_str(&network.json(number)).unwrap();
            let text = |value: &Value| value.as_str().map(String::from);
            let (repository, commit) =
                (repositories.entry(text(&event["did"]).unwrap()).or_default(), &event["commit"]);
            match text(&commit["collection"]).zip(text(&commit["rkey"])) {
                None => repository.status = text(&event["account"]["status"]),
                Some((collection, _)) if collection.ends_with("mute") => {}
                Some(path) if commit["operation"] == "delete" => {
                    (_, repository.status) = (repository.records.remove(&path), None)
                }
                Some(path) => {
                    (_, repository.status) = (repository.records.insert(path, number), None)
                }
            }
        }
        Self { network, repositories }
    }

    pub fn is_active(&self, did: &str) -> bool {
        self.repositories.get(did).is_none_or(|repository| repository.status.is_none())
    }

    fn answer(&self, method: &str, query: &HashMap<String, String>) -> Response {
        let (did, empty) = (query.get("repo").or(query.get("did")).unwrap(), Repository::default());
        let Repository { records, status } = self.repositories.get(did).unwrap_or(&empty);
        match method {
            "getRepoStatus" => {
                Json(json!({"did": did, "active": status.is_none(), "status": status}))
                    .into_response()
            }
            "listRecords" if status.is_none() => {
                let (collection, after) =
                    (&query["collection"], query.get("cursor").cloned().unwrap_or_default());
                let later = records
                    .range((collection.clone(), after + " ")..)
                    .take_while(|(path, _)| path.0 == *collection);
                let page = Vec::from_iter(later.take(100));
                let listed = page.iter().map(|&((_, rkey), &number)| {
                    let mut event: Value = serde_json::from_str(&self.network.json(number)).unwrap();
                    json!({"uri": format!("at://{did}/{collection}/{rkey}"), "value": event["commit"]["record"].take()})
                });
                Json(json!({"records": Vec::from_iter(listed), "cursor": page.last().map(|(path, _)| &path.1)})).into_response()
            }
            // With no `getRepo`, large accounts cost more requests here than on the reference.
            _ => {
                (StatusCode::BAD_REQUEST, Json(json!({"error": "InvalidRequest"}))).into_response()
            }
        }
    }
}

#[derive(Default)]
pub struct Counts {
    pub directory: AtomicU64,
    pub servers: AtomicU64,
    pub refused: AtomicU64,
}

async fn serve<F: Future<Output = Response> + Send + 'static>(
    answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, router) =
        (format!("http://{}", listener.local_addr().unwrap()), Router::new().fallback(answer));
    tokio::spawn(async move { axum::serve(listener, router).await });
    url
}

/// Returns the directory's URL.
pub async fn start(graph: Arc<Graph>, counts: Arc<Counts>, shares_one_budget: bool) -> String {
    let (mut urls, shared) = (Vec::new(), Arc::new(Mutex::new((Instant::now(), 0))));
    for _ in 0..SERVERS {
        let budget = if shares_one_budget {
            shared.clone()
        } else {
            Arc::new(Mutex::new((Instant::now(), 0)))
        };
        let (graph, counts) = (graph.clone(), counts.clone());
        let answer = move |request: Request| {
            let (ends, used) = &mut *budget.lock().unwrap();
            (*ends, *used) = if Instant::now() >= *ends {
                (Instant::now() + WINDOW, 1)
            } else {
                (*ends, *used + 1)
            };
            counts.servers.fetch_add(1, Relaxed);
            counts.refused.fetch_add((*used > REQUESTS).into(), Relaxed);
            let query = form_urlencoded::parse(request.uri().query().unwrap().as_bytes())
                .into_owned()
                .collect();
            let reply = match *used > REQUESTS {
                true => StatusCode::TOO_MANY_REQUESTS.into_response(),
                false => graph.answer(request.uri().path().rsplit('.').next().unwrap(), &query),
            };
            let headers = [
                ("x-powered-by", "Express".into()),
                ("ratelimit-limit", REQUESTS.to_string()),
                ("ratelimit-remaining", REQUESTS.saturating_sub(*used).to_string()),
                ("ratelimit-reset", ((*ends - Instant::now()).as_secs() + 1).to_string()),
            ];
            async move {
                tokio::time::sleep(DELAY).await;
                (headers, reply).into_response()
            }
        };
        urls.push(serve(answer).await);
    }
    let urls = Arc::new(urls);
    serve(move |request: Request| {
        let did = &request.uri().path()[1..];
        let url = &urls[xxhash_rust::xxh3::xxh3_64(did.as_bytes()) as usize % SERVERS];
        let document =
            json!({"id": did, "service": [{"id": "#atproto_pds", "serviceEndpoint": url}]});
        counts.directory.fetch_add(1, Relaxed);
        async move {
            tokio::time::sleep(DELAY).await;
            Json(document).into_response()
        }
    })
    .await
}
