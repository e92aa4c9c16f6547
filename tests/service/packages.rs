//! The TypeScript and Python clients, held to the same answers; and the guides' code.

use std::process::Command;

use crate::{
    adoption::shipped,
    support::{http::plc, servers::Servers, *},
};

const TOKEN: &str = "a-token-for-the-clients";

fn post(author: &str, number: usize) -> String {
    format!("at://{}/app.bsky.feed.post/{number}", plc(author))
}

struct Driver {
    program: Vec<std::path::PathBuf>,
    url: String,
}

impl Driver {
    async fn call(&self, call: &str, mut arguments: Value) -> Value {
        arguments["call"] = json!(call);
        if arguments["timeout"].is_null() {
            arguments["timeout"] = json!(30);
        }
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).arg(arguments.to_string());
        command.envs([("BLOCKSIEVE_SERVER", &*self.url), ("BLOCKSIEVE_TOKEN", TOKEN)]);
        command.env("PYTHONPATH", shipped("clients/python"));
        let (succeeded, output) = run(command).await;
        assert!(succeeded, "{output}");
        serde_json::from_str(&output).unwrap()
    }
}

fn page(posts: &[String], cursor: Option<&str>, is_unfiltered: bool) -> Value {
    json!({"posts": posts, "cursor": cursor, "unfiltered": is_unfiltered})
}

fn items(posts: &[String]) -> Value {
    posts.iter().map(|post| json!({"post": post})).collect()
}

async fn behaves(program: Vec<std::path::PathBuf>) {
    let [viewer, troll, friend, spammer, owner] =
        ["viewer", "troll", "friend", "spammer", "owner"].map(plc);
    let spam = list_uri(&owner, "l");
    let servers = Servers::new([
        block(&viewer, &troll, "r", 1),
        block(&friend, &spammer, "r", 1),
        list(&owner, "l", "curatelist", 1),
        item(&owner, &spam, &spammer, "i", 1),
    ])
    .await;
    let hanging = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let place = format!("http://{}", hanging.local_addr().unwrap());
    servers.truth().elsewhere.insert(plc("hanging"), Some(place));
    let (site, tokens) = (Site::embedded().await, format!("{TOKEN}:check,mutes,write"));
    let flags = [&servers.flags()[..], &["--tokens", &tokens]].concat();
    let instance = Instance::spawn(site.command("serve", &flags)).await;
    instance.process.logged("ready: ").await;
    let client = Driver { program, url: instance.url.clone() };

    let others = json!([post("troll", 1), troll, friend, spammer]);
    assert_eq!(client.call("announce", json!({"others": others})).await, Value::Null);
    let found =
        client.call("check", json!({"viewer": viewer, "others": others, "lists": [spam]})).await;
    assert_eq!(
        found,
        json!({&troll: {"did": troll, "blocking": true}, &spammer: {"did": spammer, "onLists": [spam]}})
    );
    let explained = client.call("explain", json!({"viewer": troll, "others": [viewer]})).await;
    assert_eq!(explained, json!({"blockedBy": true}));

    // The viewer blocks the author of the next 160 posts.
    let shown = Vec::from_iter((0..35).map(|number| post("friend", number)));
    let all = Vec::from_iter((0..160).map(|number| post("troll", number)).chain(shown.clone()));
    let mut feed = json!({"viewer": viewer, "items": items(&all)});
    assert_eq!(client.call("page", feed.clone()).await, page(&shown[..30], Some("190"), false));
    feed["cursor"] = json!("190");
    assert_eq!(client.call("page", feed).await, page(&shown[30..], None, false));
    let only_blocked = json!({"viewer": viewer, "items": items(&all[..160])});
    assert_eq!(client.call("page", only_blocked.clone()).await, page(&[], None, false));

    let mixed = [post("spammer", 1), post("hanging", 1), post("friend", 1)];
    let logged_out = json!({"items": items(&mixed), "lists": [spam]});
    assert_eq!(client.call("page", logged_out).await, page(&mixed[1..], None, false));
    let unread = json!({"items": items(&mixed), "lists": [spam, list_uri(&plc("hanging"), "l")]});
    assert_eq!(client.call("page", unread).await, page(&mixed[1..], None, true));
    let mut slow = json!({"viewer": plc("hanging"), "items": items(&mixed)});
    assert_eq!(client.call("page", slow.clone()).await, page(&mixed, None, false));
    slow["strict"] = json!(true);
    assert_eq!(client.call("page", slow).await, json!({"error": "NotKnown"}));

    let muting = format!("/v1/mutes?actor={viewer}&subject={spammer}&onlyReposts=true");
    instance.request(Method::PUT, &muting).bearer_auth(TOKEN).send().await.unwrap();
    let parts = json!([
        {"post": mixed[0]}, {"post": shown[0], "repost": spammer}, {"post": shown[1], "parent": troll},
    ]);
    let with_mutes = json!({"viewer": viewer, "items": parts, "mutes": true});
    assert_eq!(client.call("page", with_mutes).await, page(&mixed[..1], None, false));

    let root = post("friend", 0);
    let reply = |author, number, parent: &str| json!({"post": post(author, number), "parent": parent, "root": root});
    let posts = [
        json!({"post": root}),
        reply("owner", 4, &post("troll", 3)),
        reply("owner", 1, &root),
        reply("spammer", 2, &post("owner", 1)),
        reply("troll", 3, &root),
    ];
    let thread = client.call("thread", json!({"viewer": viewer, "posts": posts})).await;
    assert_eq!(thread, json!([root, post("owner", 1)]));

    instance.process.signal(rustix::process::Signal::STOP);
    let mut frozen = only_blocked;
    frozen["timeout"] = json!(0.3);
    assert_eq!(client.call("page", frozen.clone()).await, page(&all[..30], Some("30"), true));
    drop(instance);
    assert_eq!(client.call("page", frozen).await, page(&all[..30], Some("30"), true));
    let closed = client.call("check", json!({"viewer": viewer, "others": others})).await;
    assert_eq!(closed, json!({"error": "Unreachable"}));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Python; use scripts/test"]
async fn the_python_clients_behave() {
    behaves(vec!["python3".into(), shipped("tests/clients/driver.py")]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js; use scripts/test"]
async fn node_runs_the_typescript_client() {
    behaves(vec![shipped("node_modules/.bin/tsx"), shipped("tests/clients/driver.mts")]).await;
}

#[test]
fn the_guides_code_comes_from_files_that_are_checked() {
    let read = |path: &str| std::fs::read_to_string(shipped(path)).unwrap();
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let examples = ["feed-generator/main.mts", "bot.mts", "feed_page.py"];
    let code = words(&examples.map(|name| read(&format!("examples/{name}"))).concat());
    let guides = read("docs/feeds.md") + &read("docs/bots.md");
    let blocks = guides
        .split("```")
        .filter_map(|block| block.strip_prefix("ts\n").or(block.strip_prefix("python\n")));
    assert!(blocks.inspect(|block| assert!(code.contains(&words(block)), "{block}")).count() >= 4);
}
