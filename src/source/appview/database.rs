//! Connections to PostgreSQL. No message names the URL, which may hold a password.
//!
//! Use only the `query_typed` calls. The others prepare a named statement, which PgBouncer loses in
//! transaction mode.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use deadpool_postgres::{Manager, Object, Pool};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_postgres::{config::SslMode, types::Type};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

const CONNECTIONS: usize = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Database {
    pool: Pool,
    schema: Option<String>,
    /// Safe to show.
    pub name: String,
}

impl Database {
    pub fn is_url(text: &str) -> bool {
        text.starts_with("postgres://") || text.starts_with("postgresql://")
    }

    /// With no schema, tables are found by the role's `search_path`.
    pub fn new(url: &str, schema: Option<String>) -> Result<Self> {
        const EXPECTED: &str = "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any @ : / # or ? in the password percent-encoded";
        let mut url = Url::parse(url).ok().filter(|_| Self::is_url(url)).context(EXPECTED)?;
        // The driver does not know the first two as `psql` does. The last is Prisma's, and is always so here.
        let (tls, rest): (Vec<_>, Vec<_>) = url
            .query_pairs()
            .into_owned()
            .partition(|(name, _)| ["sslmode", "sslrootcert", "pgbouncer"].contains(&&**name));
        let setting =
            |wanted: &str| tls.iter().find(|(name, _)| name == wanted).map(|(_, value)| &**value);
        for (name, value) in &rest {
            let alone =
                Url::parse_with_params("postgres://host", [(name, value.replace(' ', "_"))])?;
            ensure!(
                alone.as_str().parse::<tokio_postgres::Config>().is_ok(),
                "the URL's parameter {name:.50} is not known, or its value is wrong; remove it"
            );
        }
        url.query_pairs_mut().clear().extend_pairs(rest);
        let query = url.query().map(|query| query.replace('+', "%20"));
        url.set_query(query.as_deref().filter(|query| !query.is_empty()));

        let mut config: tokio_postgres::Config = url.as_str().parse().ok().context(EXPECTED)?;
        let host = url.host_str().unwrap_or_default();
        config.ssl_mode(match setting("sslmode") {
            None if ["localhost", "127.0.0.1", "[::1]"].contains(&host) => SslMode::Disable,
            None | Some("prefer" | "allow") => SslMode::Prefer,
            Some("disable") => SslMode::Disable,
            Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => bail!("sslmode: expected disable, prefer, require or verify-full"),
        });
        config.connect_timeout(CONNECT_TIMEOUT).application_name("blocksieve");
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let mut authorities = rustls::RootCertStore::empty();
        authorities.add_parsable_certificates(match setting("sslrootcert") {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) => CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .context("could not read sslrootcert")?,
        });
        let tls = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()?
        .with_root_certificates(authorities)
        .with_no_client_auth();
        let pool = Pool::builder(Manager::new(config, MakeRustlsConnect::new(tls)))
            .max_size(CONNECTIONS)
            .build()?;
        let name = format!("the database at {host}:{}", url.port().unwrap_or(5432));
        Ok(Self { pool, schema, name })
    }

    pub(super) async fn connect(&self) -> Result<Object> {
        self.pool.get().await.map_err(|error| {
            let cause = match error {
                deadpool_postgres::PoolError::Backend(error) => anyhow::Error::from(error),
                error => error.into(),
            };
            let advice = if cause.to_string().contains("TLS") {
                "; name its authority with ?sslrootcert=FILE, or give ?sslmode=disable"
            } else {
                ""
            };
            anyhow::anyhow!("could not connect to {}: {cause:#}{advice}", self.name)
        })
    }

    /// A table's name as a statement spells it.
    pub(super) fn table(&self, name: &str) -> String {
        match &self.schema {
            Some(schema) => format!(r#""{}".{name}"#, schema.replace('"', r#""""#)),
            None => name.into(),
        }
    }

    pub(super) async fn has_table(&self, client: &Object, name: &str) -> Result<bool> {
        Ok(client
            .query_typed_one(
                "SELECT to_regclass($1) IS NOT NULL",
                &[(&self.table(name), Type::TEXT)],
            )
            .await?
            .get(0))
    }

    /// Fails, saying where it is, if a table is not where it is looked for.
    pub(super) async fn require_table(&self, client: &Object, name: &str) -> Result<()> {
        if self.has_table(client, name).await? {
            return Ok(());
        }
        let schemas = client
            .query_typed(
                "SELECT schemaname::text FROM pg_tables WHERE tablename::text = $1",
                &[(&name, Type::TEXT)],
            )
            .await?;
        match schemas.first() {
            Some(row) if self.schema.as_deref() == Some(row.get(0)) => {
                bail!("the role needs USAGE on the schema of {}", self.table(name))
            }
            Some(row) => bail!(
                "{} has no table {}; try --appview-schema {}",
                self.name,
                self.table(name),
                row.get::<_, &str>(0)
            ),
            None => bail!("{} has no table {name} in any schema; is it an AppView's?", self.name),
        }
    }
}
