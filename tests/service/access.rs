//! Every route, with every scope.

use crate::support::*;

const SCOPES: [&str; 6] = ["check", "mutes", "write", "investigate", "admin", "metrics"];

fn token(scopes: &str) -> String {
    format!("secret-token-for-{}", scopes.replace(',', "-"))
}

async fn guarded(site: &Site) -> Instance {
    let entries = SCOPES
        .into_iter()
        .chain(["check,mutes", "admin,mutes", "admin,investigate"])
        .map(|scopes| format!("{} : {scopes}\r\n", token(scopes)));
    let file = site.path().join("tokens");
    std::fs::write(&file, format!("\u{feff}# Our services\r{}", entries.collect::<String>()))
        .unwrap();
    let directory = Box::leak(Box::new(http::Upstream::handles().await));
    let instance = Instance::spawn(site.command(
        "serve",
        &[
            "--tokens-file",
            file.to_str().unwrap(),
            "--log",
            "debug",
            "--counts",
            "--list-search",
            "--directory",
            &directory.url,
            "--history",
            "1d",
            "--labeler",
            "ws://127.0.0.1:1",
        ],
    ))
    .await;
    eventually(async || (instance.call(Method::GET, "/readyz", None).await.0 == 200).then_some(()))
        .await;
    instance
}

async fn call(instance: &Instance, request: &str, token: Option<&str>) -> (u16, String) {
    let mut parts = request.splitn(3, ' ');
    let (method, path) = (parts.next().unwrap().parse().unwrap(), parts.next().unwrap());
    let mut request =
        instance.request(method, path).body(parts.next().unwrap_or_default().to_owned());
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let reply = request.send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

/// A request to each route, and the scopes that it needs: `any` token, or `none` at all. A bar
/// stands for "or".
pub const REQUESTS: &[(&str, &str)] = &[
    (r#"POST /v1/check {"pairs":[["did:web:muter","did:web:muted"]]}"#, "check"),
    (r#"POST /v1/check {"pairs":[],"include":["mutes"]}"#, "check,mutes"),
    (r#"POST /v1/check {"pairs":[],"include":["scopedMutes"]}"#, "check,mutes"),
    ("GET /v1/blocked?subject=did:web:muted&by=did:web:muter", "check"),
    ("GET /v1/muted?subject=did:web:muted&by=did:web:muter", "mutes"),
    ("DELETE /v1/mutes?actor=did:web:a&subject=did:web:b", "write"),
    ("PUT /v1/mutes?actor=did:web:muter&subject=did:web:muted", "write"),
    ("GET /v1/explain?actor=did:web:muter&other=did:web:muted", "check|investigate"),
    ("GET /xrpc/app.bsky.graph.getRelationships?actor=did:web:muter&others=did:web:muted", "check"),
    ("GET /xrpc/com.atproto.label.queryLabels?uriPatterns=*", "check"),
    ("GET /v1/blocks?actor=did:web:muter", "check|investigate"),
    ("GET /v1/blocks?subject=did:web:muted", "check|investigate,investigate"),
    ("GET /v1/counts?did=did:web:muted", "check|investigate"),
    (r#"POST /v1/accounts {"dids":["did:web:muter"]}"#, "check"),
    (r#"POST /v1/feed {"viewer":"did:web:muter","items":[{"post":"did:web:muted"}]}"#, "check"),
    (r#"POST /v1/feed {"viewer":"did:web:muter","items":[],"include":["mutes"]}"#, "check,mutes"),
    ("GET /v1/mutes?actor=did:web:muter", "mutes"),
    ("GET /v1/lists?owner=did:web:muter", "check|investigate"),
    ("GET /v1/lists?subscriber=did:web:muter", "check|investigate"),
    ("GET /v1/lists?member=did:web:muted", "check|investigate,investigate"),
    ("GET /v1/lists?q=spam", "check|investigate,investigate"),
    ("GET /v1/lists/members?list=at://did:web:o/app.bsky.graph.list/l", "check|investigate"),
    ("GET /v1/lists/subscribers?list=at://did:web:o/app.bsky.graph.list/l", "investigate"),
    ("GET /v1/resolve?handle=a.test", "check|investigate"),
    ("GET /v1/names?did=did:web:a", "check|investigate"),
    ("POST /v1/admin/history", "admin,investigate"),
    ("GET /v1/admin/history?segment=0000000000.rows", "admin,investigate"),
    ("GET /v1/history", "investigate"),
    ("GET /v1/history/summary", "investigate"),
    (r#"POST /v1/csv {"columns":["a"]}"#, "check|investigate"),
    ("GET /", "none"),
    ("GET /openapi.json", "none"),
    ("GET /v1/status", "any"),
    ("GET /metrics", "any"),
    ("GET /healthz", "none"),
    ("GET /readyz", "none"),
    ("POST /v1/admin/rebuild", "admin"),
    ("POST /v1/admin/events []", "admin"),
    ("GET /v1/admin/notes", "admin"),
    (r#"POST /v1/admin/settle {"repair":"file","until":0}"#, "admin"),
    ("GET /v1/admin/export", "admin,mutes"),
    ("GET /v1/dump", "investigate"),
];

#[tokio::test]
async fn each_route_opens_to_its_scopes_and_no_others() {
    let site = Site::embedded().await;
    let instance = guarded(&site).await;
    for &(request, needs) in REQUESTS {
        for scopes in SCOPES.into_iter().chain(["check,mutes", "admin,mutes", "admin,investigate"])
        {
            let missing = needs.split(',').find(|need| {
                !["any", "none"].contains(need)
                    && !need.split('|').any(|scope| scopes.contains(scope))
            });
            let (status, reply) = call(&instance, request, Some(&token(scopes))).await;
            assert_eq!(
                status,
                if missing.is_some() { 403 } else { 200 },
                "{request} with {scopes}: {reply}"
            );
            assert!(
                missing.is_none_or(|need| need.split('|').any(|scope| reply.contains(scope))),
                "{reply}"
            );
        }
        for token in [None, Some("secret-token-for-chec"), Some("")] {
            assert_eq!(
                call(&instance, request, token).await.0,
                if needs == "none" { 200 } else { 401 },
                "{request}"
            );
        }
    }
    assert!(!instance.process.log().contains("secret-token"));
}

#[tokio::test]
async fn a_mute_shows_in_no_reply_or_log_without_its_scope() {
    let site = Site::embedded().await;
    let instance = guarded(&site).await;
    call(
        &instance,
        "PUT /v1/mutes?actor=did:web:muter&subject=did:web:muted",
        Some(&token("write")),
    )
    .await;
    // The page and the API's description speak of mutes, but hold no data.
    for (request, _) in REQUESTS.iter().filter(|(_, needs)| *needs != "none") {
        for scope in SCOPES.into_iter().filter(|scope| *scope != "mutes") {
            let (_, reply) = call(&instance, request, Some(&token(scope))).await;
            assert!(
                !reply.contains(r#""muted""#)
                    && (request.contains("muter") || !reply.contains("muter")),
                "{request}: {reply}"
            );
        }
    }
    let explain = "GET /v1/explain?actor=did:web:muter&other=did:web:muted";
    assert!(
        call(&instance, explain, Some(&token("check,mutes"))).await.1.contains(r#""muted":true"#)
    );
    assert!(!instance.process.log().contains("muter"));
}

#[tokio::test]
async fn open_mode_is_for_local_programs_only() {
    let site = Site::embedded().await;
    let (succeeded, output) = run(site.command("serve", &["--listen", "0.0.0.0:0"])).await;
    assert!(!succeeded && output.contains("BLOCKSIEVE_TOKENS"), "{output}");
    let (succeeded, output) = run(site.command("serve", &["--tokens", "hunter2:check"])).await;
    assert!(
        !succeeded && output.contains("at least 16") && !output.contains("hunter2"),
        "{output}"
    );

    let instance = site.serve(&[]).await;
    for (header, value, expected) in [
        ("origin", &*instance.url, 200),
        ("host", "localhost:2490", 200),
        ("host", "[::1]:2490", 200),
        ("origin", "https://example.com", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("host", "127.0.0.1.example.com", 403),
    ] {
        let reply =
            instance.request(Method::GET, "/v1/status").header(header, value).send().await.unwrap();
        assert_eq!(reply.status(), expected, "{header}: {value}");
    }
}

#[tokio::test]
async fn what_holds_mutes_is_private_whoever_made_the_folder() {
    use std::os::unix::fs::PermissionsExt;
    let site = Site::embedded().await;
    std::fs::set_permissions(site.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    assert!(site.import("kind,actor,subject\nmute,did:web:a,did:web:b\n", &[]).await.0);
    let mut paths = vec![site.path().join("store")];
    while let Some(path) = paths.pop() {
        for path in [&*path, site.path()] {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
        paths.extend(path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()));
    }
}

#[tokio::test]
async fn without_tokens_a_request_through_a_proxy_is_refused() {
    let site = Site::embedded().await;
    let instance = site.serve(&[]).await;
    for name in ["Forwarded", "X-Forwarded-For", "Via", "X-Real-IP"] {
        for path in ["/v1/mutes?actor=did:web:a", "/v1/admin/export"] {
            let reply = instance.request(Method::GET, path).header(name, "x").send().await.unwrap();
            assert_eq!(reply.status(), 403, "{name}");
            assert!(reply.text().await.unwrap().contains("token"));
        }
    }
}

#[tokio::test]
async fn a_writer_cannot_tell_whether_a_mute_existed() {
    let site = Site::embedded().await;
    let (instance, writer) = (guarded(&site).await, token("write"));
    let mut positions = Vec::new();
    for method in [Method::PUT, Method::PUT, Method::DELETE, Method::DELETE] {
        let request = instance.request(method, "/v1/mutes?actor=did:web:a&subject=did:web:b");
        let reply: Value = request.bearer_auth(&writer).send().await.unwrap().json().await.unwrap();
        positions.push(reply["position"].as_u64().unwrap());
    }
    assert!(positions.is_sorted_by(|earlier, later| earlier + 1 == *later), "{positions:?}");
    for path in ["/v1/status", "/metrics"] {
        let reply = instance.request(Method::GET, path).bearer_auth(&writer).send().await.unwrap();
        assert!(!reply.text().await.unwrap().contains("filter"), "{path}");
    }
}
