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

/// Our job, as a Redis function: the indexes of the others with a block either way, direct or by a list.
const JOIN: &str = r"#!lua name=blocks
redis.register_function('page', function(keys, others)
  local viewer, is_blocked = keys[1], {}
  local function mark(key)
    for at, is_member in ipairs(redis.call('SMISMEMBER', key, unpack(others))) do
      if is_member == 1 then is_blocked[at] = true end
    end
  end
  mark('b:' .. viewer)
  mark('r:' .. viewer)
  for _, list in ipairs(redis.call('SMEMBERS', 's:' .. viewer)) do mark('m:' .. list) end
  for _, list in ipairs(redis.call('SMEMBERS', 'o:' .. viewer)) do mark('u:' .. list) end
  local found = {}
  for at = 1, #others do
    if is_blocked[at] and others[at] ~= viewer then found[#found + 1] = at - 1 end
  end
  return table.concat(found, ',') .. '.'
end)";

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
    /// Lists are held from both sides, and only the subscriptions to those in force. Each is named as a DID.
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
        let reversed = |pairs: &[(u32, u32)]| {
            let mut pairs = Vec::from_iter(pairs.iter().map(|&(first, second)| (second, first)));
            pairs.sort_unstable();
            pairs
        };
        let (subscribers, mut on_lists) =
            (reversed(&oracle.list_blocks.0), reversed(&oracle.members.0));
        on_lists.retain(|(_, list)| subscribers.binary_search_by_key(list, |pair| pair.0).is_ok());
        for (prefix, pairs) in [
            ("b:", &oracle.blocks.0),
            ("r:", &oracle.blockers.0),
            ("m:", &oracle.members.0),
            ("s:", &oracle.list_blocks.0),
            ("u:", &subscribers),
            ("o:", &on_lists),
        ] {
            for set in pairs.chunk_by(|a, b| a.0 == b.0) {
                let (mut command, key) = (Vec::new(), format!("{prefix}{}", network.did(set[0].0)));
                encode(&mut command, "SADD", key, set.iter().map(|pair| network.did(pair.1)));
                input.write_all(&command).unwrap();
            }
        }
        drop(input);
        assert!(pipe.wait().unwrap().success());
        assert!(
            redis
                .cli()
                .args(["function", "load", JOIN])
                .output()
                .unwrap()
                .stdout
                .starts_with(b"blocks")
        );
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

    pub fn joined_page(&self, page: &Page) -> Request {
        let mut bytes = Vec::new();
        let accounts = [page.viewer].into_iter().chain(page.others.iter().copied());
        let words = Vec::from_iter(
            ["1".into()].into_iter().chain(accounts.map(|account| self.network.did(account))),
        );
        encode(&mut bytes, "FCALL", "page".into(), words.into_iter());
        let found = Vec::from_iter(page.matches.iter().map(|found| found.0.to_string())).join(",");
        Request {
            bytes,
            reply: Reply::Bytes(format!("${}\r\n{found}.\r\n", found.len() + 1).into()),
        }
    }

    pub fn single(&self, page: &Page) -> Request {
        let (mut bytes, key) = (Vec::new(), format!("b:{}", self.network.did(page.viewer)));
        encode(&mut bytes, "SISMEMBER", key, [self.network.did(page.others[0])].into_iter());
        Request { bytes, reply: Reply::Length(":0\r\n".len()) }
    }
}
