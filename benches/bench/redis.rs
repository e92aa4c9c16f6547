//! Redis, holding each account's blocks and blockers as sets.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use blocksieve::unstable::sim::{Network, Oracle, Page};

use crate::{
    client::{Reply, Request},
    instance::Process,
    workload::{SERVER_CORE, pinned},
};

pub struct Redis {
    pub process: Process,
    port: String,
    network: Network,
}

fn encode(
    out: &mut Vec<u8>,
    command: &str,
    key: String,
    members: impl ExactSizeIterator<Item = String>,
) {
    write!(out, "*{}\r\n", members.len() + 2).unwrap();
    for word in [command.into(), key].into_iter().chain(members) {
        write!(out, "${}\r\n{word}\r\n", word.len()).unwrap();
    }
}

impl Redis {
    /// List members are loaded too, for the memory comparison, but no query joins them.
    pub async fn load(network: Network, oracle: &Oracle) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port()
            .to_string();
        let mut server = Command::new("redis-server");
        server.args(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--appendonly", "no"]);
        let redis = Self { process: Process::spawn(pinned(SERVER_CORE, &server)), port, network };
        redis.process.logged("Ready to accept connections").await;

        let mut pipe =
            redis.cli().arg("--pipe").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let mut input = pipe.stdin.take().unwrap();
        for (prefix, relation) in
            [("b:", &oracle.blocks), ("r:", &oracle.blockers), ("m:", &oracle.members)]
        {
            for set in relation.0.chunk_by(|a, b| a.0 == b.0) {
                let (mut command, key) = (Vec::new(), format!("{prefix}{}", network.did(set[0].0)));
                encode(&mut command, "SADD", key, set.iter().map(|pair| network.did(pair.1)));
                input.write_all(&command).unwrap();
            }
        }
        drop(input);
        assert!(pipe.wait().unwrap().success());
        redis
    }

    fn cli(&self) -> Command {
        let mut cli = Command::new("redis-cli");
        cli.args(["-h", "127.0.0.1", "-p", &self.port]);
        cli
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn info(&self, field: &str) -> String {
        let info = String::from_utf8(self.cli().arg("info").output().unwrap().stdout).unwrap();
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().into()
    }

    /// Two `SMISMEMBER`s, pipelined.
    pub fn page(&self, page: &Page) -> Request {
        let mut bytes = Vec::new();
        for prefix in ["b:", "r:"] {
            let key = format!("{prefix}{}", self.network.did(page.viewer));
            encode(
                &mut bytes,
                "SMISMEMBER",
                key,
                page.others.iter().map(|&other| self.network.did(other)),
            );
        }
        let length = page.others.len();
        Request {
            bytes,
            reply: Reply::Length(2 * (format!("*{length}\r\n").len() + length * ":0\r\n".len())),
        }
    }

    pub fn single(&self, page: &Page) -> Request {
        let (mut bytes, key) = (Vec::new(), format!("b:{}", self.network.did(page.viewer)));
        encode(&mut bytes, "SISMEMBER", key, [self.network.did(page.others[0])].into_iter());
        Request { bytes, reply: Reply::Length(":0\r\n".len()) }
    }
}
