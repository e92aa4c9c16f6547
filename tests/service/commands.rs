//! The commands for the terminal, and start-up errors that name the remedy.

use crate::support::*;

async fn command(arguments: &[&str]) -> (bool, String) {
    let mut command = blocksieve();
    command.args(arguments);
    run(command).await
}

#[tokio::test]
async fn the_demo_prints_curl_lines_that_work() {
    let mut demo = blocksieve();
    demo.args(["demo", "--edges", "5000"]);
    let instance = Instance::spawn(demo).await;
    instance.process.logged("Ctrl-C").await;
    let mut replies = Vec::new();
    for line in instance.process.log().lines().filter(|line| line.starts_with("  curl")) {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!("{line} --silent --fail --noproxy '*'")]);
        let (succeeded, output) = run(shell).await;
        assert!(succeeded, "{line}");
        replies.push(serde_json::from_str::<Value>(&output).unwrap());
    }
    assert_eq!(
        [&replies[0]["blocked"], &replies[1]["blocked"], &replies[7]["muted"]],
        [true, false, true]
    );
    assert_eq!(
        replies[2]["matches"].as_array().unwrap().iter().map(set_flags).collect::<Vec<_>>(),
        ["blocking", "blockingByList"]
    );
    assert_eq!(set_flags(&replies[3]["flags"]), "blockingByList");
    assert!(!instance.process.log().contains("WARN"), "{}", instance.process.log());

    // The load generator notices answers from another network.
    let (succeeded, output) = command(&[
        "load",
        "--server",
        &instance.url,
        "--edges",
        "5000",
        "--seed",
        "2",
        "--duration",
        "200ms",
        "--pages",
        "20",
    ])
    .await;
    assert!(!succeeded && output.contains("some answers were wrong"), "{output}");
    instance.stop().await;
}

#[tokio::test]
async fn check_and_status_speak_in_words() {
    let (site, trolls) = (Site::embedded().await, list_uri("o", "trolls"));
    let scene = Scene::new(&site, V1, &[]).await;
    scene
        .play([
            block("b", "a", "r1", 1),
            delete("o", "list", "trolls", 2),
            item("o", &trolls, "b", "i1", 1),
            subscribe("a", &trolls, "s1", 1),
        ])
        .await;
    let check = ["check", "--server", &scene.url, "did:web:a", "did:web:b"];
    let answers = blocksieve().args(check).arg("did:web:c").output().unwrap();
    assert_eq!(
        (answers.status.success(), &*answers.stdout),
        (true, &b"did:web:b  blockedBy\ndid:web:c  no block\n"[..])
    );
    let (_, explained) = command(&[&check[..], &["--explain"]].concat()).await;
    assert!(
        explained.contains("did:web:a would block did:web:b through the list trolls by did:web:o, but the list was deleted.") && explained.contains("did:web:b blocks did:web:a."),
        "{explained}"
    );
    assert_eq!(
        blocksieve().args(check).env("BLOCKSIEVE_EXIT_CODE", "1").output().unwrap().status.code(),
        Some(3)
    );
    let (_, status) = command(&["status", "--server", &scene.url]).await;
    assert!(
        status.contains("ready     yes")
            && status.contains("never loaded whole")
            && !status.contains("mute"),
        "{status}"
    );
    scene.process.logged("ready: answering").await;
    assert!(command(&["completions", "bash"]).await.1.contains("--false-positive-rate"));
}

#[tokio::test]
async fn start_up_errors_name_the_cause_and_the_remedy() {
    let (site, other) = (Site::embedded().await, Site::embedded().await);
    let instance = site.serve(&[]).await;
    let any_port = ["--listen", "127.0.0.1:0"];
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let unreachable = Site::on(Some(format!("scylla://{closed}/keyspace")));
    let mut diverted = other.command("import", &["-"]);
    diverted.env("BLOCKSIEVE_SERVER", &instance.url);
    for (command, expected) in [
        (diverted, "BLOCKSIEVE_SERVER is set"),
        (
            other.command("serve", &["--listen", instance.url.trim_start_matches("http://")]),
            "pick another with --listen",
        ),
        (site.command("serve", &any_port), "in use by another blocksieve"),
        (unreachable.command("serve", &any_port), "check that it is up"),
        (
            other.command("serve", &["--stream", "ws://user:hunter2@localhost/firehose"]),
            "the path picks the protocol",
        ),
        (other.command("export", &[]), "there is no store in"),
    ] {
        let (succeeded, output) = run(command).await;
        assert!(
            !succeeded && output.contains(expected) && !output.contains("hunter2"),
            "{expected}: {output}"
        );
    }
}

#[tokio::test]
async fn a_variable_that_no_command_knows_is_mentioned_without_its_value() {
    let mut command = blocksieve();
    command
        .args(["completions", "bash"])
        .env("BLOCKSIEVE_TOKNES", "hunter2")
        .env("BLOCKSIEVE_MAX_LAG", "1m");
    let output = run(command).await.1;
    assert!(
        output.contains("BLOCKSIEVE_TOKNES is set")
            && !output.contains("MAX_LAG is set")
            && !output.contains("hunter2")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_direct_check_needs_no_instance_and_leaves_no_files() {
    let [alice, dave, owner] = ["alice", "dave", "mod"].map(http::plc);
    let spammers = list_uri(&owner, "l");
    let servers = servers::Servers::new([
        put(
            &owner,
            "list",
            "l",
            1,
            json!({"name": "Spammers", "purpose": "app.bsky.graph.defs#modlist"}),
        ),
        item(&owner, &spammers, &dave, "i", 1),
        subscribe(&alice, &spammers, "s", 1),
    ])
    .await;
    let (directory, site) =
        (http::Upstream::handles_on(&servers.server.url).await, Site::embedded().await);
    let direct = async |words: &[&str]| {
        let mut command = blocksieve();
        command
            .args(["check", "--direct", "--private-network", "--directory", &directory.url])
            .args(words);
        command.current_dir(site.path()).env("TMPDIR", site.path());
        run(command).await
    };
    let sentence = "alice.test blocks dave.test through the list \"Spammers\" by mod.test.\n";
    assert_eq!(direct(&["--explain", "alice.test", "dave.test"]).await, (true, sentence.into()));
    assert_eq!(direct(&["dave.test", "mod.test"]).await, (true, format!("{owner}  no block\n")));
    servers.truth().is_down = true;
    let (succeeded, output) = direct(&["dave.test", "mod.test"]).await;
    assert!(!succeeded && output.contains("could not be fetched from"), "{output}");
    assert!(!direct(&["dave.test", "no such thing"]).await.0);
    assert_eq!(std::fs::read_dir(site.path()).unwrap().count(), 0);

    let (_, output) = command(&["check", "--server", "http://127.0.0.1:1", &alice, &dave]).await;
    assert!(output.contains("With --direct"), "{output}");
}

#[tokio::test]
async fn an_exported_variable_is_not_blamed_as_a_flag() {
    for (server, words) in [
        ("nonsense", &["status"][..]),
        ("http://127.0.0.1:1", &["check", "did:web:a"]),
        (
            "http://127.0.0.1:1",
            &["import", "--store", "scylla://127.0.0.1:1/k", "--shard", "1/2", "-"],
        ),
    ] {
        let mut command = blocksieve();
        command.args(words).env("BLOCKSIEVE_SERVER", server);
        let (succeeded, output) = run(command).await;
        assert!(!succeeded && !output.contains("--server"), "{output}");
    }
}
