//! For `check --direct`: an instance on demand that lasts for one command.

use anyhow::{Context, Result};

use super::{ServeArgs, client::Client, serve::shutdown_signal, values::from_flags};
use crate::node::{Network, PUBLIC_DIRECTORY};

/// Runs `ask` with a client of it. Its data is removed afterwards, also after Ctrl-C.
pub async fn with_instance<T>(
    network: &Network,
    ask: impl AsyncFnOnce(Client) -> Result<T>,
) -> Result<T> {
    let interrupted = shutdown_signal()?;
    let folder = tempfile::Builder::new().prefix("blocksieve-").tempdir()?;
    let data_dir = folder.path().to_str().context("the temporary folder's name is not UTF-8")?;
    // Any other user of this machine could otherwise read what is being asked.
    let token = format!("{:032x}", fastrand::u128(..));
    let flags = [
        "--on-demand".into(),
        "--listen=127.0.0.1:0".into(),
        format!("--data-dir={data_dir}"),
        format!("--tokens={token}:check"),
        format!("--directory={}", network.directory.as_deref().unwrap_or(PUBLIC_DIRECTORY)),
        format!("--private-network={}", network.private_network),
    ];
    let service = from_flags::<ServeArgs>(flags)?.start().await?;
    service.api.sieve.ready().await?;
    let client = Client::new(service.url.parse()?, Some(token))?.patient();
    let outcome = tokio::select! {
        outcome = ask(client) => outcome,
        () = interrupted => Err(anyhow::anyhow!("interrupted")),
    };
    service.node.run_until(async {}).await?;
    outcome
}
