//! PostgreSQL, through which several schedulers share one cluster: who leads, the journal, and files.

mod files;
mod journal;
mod migrate;
mod secrets;
mod standby;
mod term;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, anyhow};
use gangway_proto::transport;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

pub use files::{Files, UPLOADS};
pub use journal::Shared;
pub use migrate::migrate;
pub use standby::lead_or_stand_by;
pub use term::Term;

/// Marks a state folder whose cluster is in PostgreSQL.
pub const MARKER: &str = "uses-postgres";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// Connections run here, so that a busy core cannot cost the lease.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("postgres").enable_all().build();
    runtime.expect("the system has threads to spare")
});

#[derive(Clone)]
pub struct Database {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Database {
    /// No error quotes the URL, since it can hold a password.
    pub fn new(url: &str) -> anyhow::Result<Database> {
        let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
        anyhow::ensure!(is_url, "--store and GANGWAY_STORE take a URL such as postgres://USER@HOST/DATABASE");
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // These two are libpq's, and tokio-postgres leaves them to its caller.
        let (own, rest): (Vec<_>, Vec<_>) = query
            .split('&')
            .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let setting = |name: &str| own.iter().find_map(|pair| pair.strip_prefix(name));
        let mut config: Config = format!("{base}?{}", rest.join("&"))
            .parse()
            .map_err(|error| anyhow!("--store is not a valid URL: {}", transport::root_cause(&error)))?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
            }
            Host::Unix(_) => true,
        };
        let mode = match setting("sslmode=") {
            None if config.get_hosts().iter().all(is_local)
                && config.get_hostaddrs().iter().all(|ip| ip.is_loopback()) =>
            {
                SslMode::Disable
            }
            Some("disable") => SslMode::Disable,
            Some("allow" | "prefer") => SslMode::Prefer,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => anyhow::bail!("--store has an `sslmode` that libpq does not know"),
        };
        config.ssl_mode(mode).connect_timeout(CONNECT_TIMEOUT).tcp_user_timeout(2 * CONNECT_TIMEOUT);
        let tls = tls(mode, setting("sslrootcert=").filter(|&file| file != "system"))?;
        Ok(Database { config, tls: MakeRustlsConnect::new(tls) })
    }

    /// `on_close` is dropped when the connection ends.
    async fn connect(&self, name: &str, on_close: impl Send + 'static) -> anyhow::Result<Client> {
        let Database { mut config, tls } = self.clone();
        config.application_name(name);
        let connect = async move {
            let (client, connection) = tokio::time::timeout(3 * CONNECT_TIMEOUT, config.connect(tls))
                .await
                .context("it does not answer")??;
            tokio::spawn(async move { drop((connection.await, on_close)) });
            anyhow::Ok(client)
        };
        let client = RUNTIME.spawn(connect).await?.map_err(|error| self.explain(error))?;
        // What is acknowledged must be durable, whatever the server's default is.
        let durable = "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
        client.batch_execute(durable).await?;
        Ok(client)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let code = error.downcast_ref::<tokio_postgres::Error>().and_then(|error| error.code());
        if code == Some(&SqlState::INVALID_CATALOG_NAME) {
            return error.context("make the database first, with `createdb`");
        }
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let hosts: Vec<_> = self.config.get_hosts().iter().map(name).collect();
        error.context(format!(
            "at {}, port {}",
            hosts.join(", "),
            self.config.get_ports().first().unwrap_or(&5432)
        ))
    }

    async fn connect_and_create_tables(&self, name: &str) -> anyhow::Result<Client> {
        let client = self.connect(name, ()).await?;
        client.batch_execute(include_str!("schema.sql")).await?;
        Ok(client)
    }
}

fn tls(mode: SslMode, root_file: Option<&str>) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(transport::ciphers().into())
        .with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    match root_file {
        None if mode != SslMode::Disable => {
            return Ok(builder.with_platform_verifier()?.with_no_client_auth());
        }
        None => {}
        Some(file) => {
            let certificates = CertificateDer::pem_file_iter(file)
                .with_context(|| format!("cannot read the `sslrootcert` {file}"))?;
            roots.add_parsable_certificates(certificates.flatten());
        }
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_off_by_default_only_on_this_machine() {
        let is_plain =
            |url| Database::new(url).is_ok_and(|database| database.config.get_ssl_mode() == SslMode::Disable);
        assert!(
            ["postgres://u@localhost/d", "postgres://u@[::1]/d", "postgres://db/d?sslmode=disable"]
                .into_iter()
                .all(is_plain)
        );
        assert!(
            !["postgres://db/d", "postgres://localhost,db/d", "postgres:///d?hostaddr=192.0.2.1"]
                .into_iter()
                .any(is_plain)
        );
    }
}
