//! Connects to PostgreSQL as libpq would.

mod names;
mod parameters;
mod passwords;
mod refusal;
mod server;
mod session;
mod tls;
mod verifier;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio_postgres::config::{ChannelBinding, LoadBalanceHosts, SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::CancellationToken;

pub use refusal::Refusal;

use super::RUNTIME;
use parameters::Parameters;
use refusal::code;
use server::Server;
use tls::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// PostgreSQL cuts a connection's name at 63 bytes, and a leader adds to it.
const NAME_BYTES: usize = 40;

#[derive(Clone)]
pub struct Database(Arc<Plan>);

struct Plan {
    /// All but the server, the password from the file, and TLS.
    config: Config,
    name: String,
    servers: Vec<Server>,
    /// The server that last took writes, which is asked first.
    writer: AtomicUsize,
    password_file: Option<PathBuf>,
    tls: Tls,
    /// For all that it takes to connect to one server.
    patience: Duration,
    schema: OnceLock<String>,
}

impl Database {
    /// No error quotes the URL, since it can hold a password.
    pub fn new(url: &str) -> anyhow::Result<Database> {
        let plan = Parameters::new(url, |name| std::env::var(name).ok()).and_then(Plan::new);
        Ok(Database(Arc::new(plan.context("cannot use --store or GANGWAY_STORE")?)))
    }

    /// What its connections are called in `pg_stat_activity`.
    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    /// `over` is cancelled when the connection ends.
    pub(super) async fn connect(&self, name: &str, over: CancellationToken) -> anyhow::Result<Client> {
        let (plan, name) = (self.0.clone(), name.to_owned());
        RUNTIME.spawn(async move { plan.connect(&name, over).await }).await?
    }

    pub async fn connect_and_create_tables(&self) -> anyhow::Result<Client> {
        let client = self.connect(self.name(), CancellationToken::new()).await?;
        let create = client.batch_execute(include_str!("../schema.sql"));
        tokio::time::timeout(self.0.patience, create).await.context("it does not answer")??;
        Ok(client)
    }
}

impl Plan {
    fn new(mut parameters: Parameters) -> anyhow::Result<Plan> {
        let (servers, tls) = (Server::list(&mut parameters)?, Tls::new(&mut parameters)?);
        let mut config = config(&mut parameters)?;
        let seconds = parameters.number::<i32>("connect_timeout")?;
        let patience = seconds.map(|seconds| positive(seconds, Duration::from_secs).unwrap_or(Duration::MAX));
        config.connect_timeout(patience.unwrap_or(CONNECT_TIMEOUT));
        let fallback = parameters.text("fallback_application_name");
        let name = parameters.text("application_name").or(fallback).unwrap_or_else(|| "gangway".into());
        let password_file = parameters.path("passfile").or_else(|| Some(dirs::home_dir()?.join(".pgpass")));
        parameters.refuse_the_rest()?;
        // So that a file which is unfit is reported at once.
        for server in servers.iter().filter(|server| tls.ways(server)[0] != SslMode::Disable) {
            tls.config(server)?;
        }
        let is_random = config.get_load_balance_hosts() == LoadBalanceHosts::Random;
        Ok(Plan {
            name: name.chars().filter(|letter| (' '..='~').contains(letter)).take(NAME_BYTES).collect(),
            writer: AtomicUsize::new(if is_random { getrandom::u32()? as usize % servers.len() } else { 0 }),
            patience: patience.unwrap_or(3 * CONNECT_TIMEOUT),
            schema: OnceLock::new(),
            config,
            servers,
            password_file,
            tls,
        })
    }

    async fn connect(&self, name: &str, over: CancellationToken) -> anyhow::Result<Client> {
        let (first, count) = (self.writer.load(Ordering::Relaxed), self.servers.len());
        let (mut faults, mut all_refuse) = (Vec::new(), true);
        for index in (first..first + count).map(|index| index % count) {
            let (server, closed) = (&self.servers[index], CancellationToken::new());
            let connect = async {
                let client = self.log_in(server, name, &closed).await?;
                session::prepare(&client, &self.schema).await.map(|()| client)
            };
            match tokio::time::timeout(self.patience, connect)
                .await
                .unwrap_or_else(|_| Err(anyhow!("it does not answer")))
            {
                Ok(client) => {
                    self.writer.store(index, Ordering::Relaxed);
                    tokio::spawn(async move {
                        closed.cancelled().await;
                        over.cancel();
                    });
                    return Ok(client);
                }
                Err(error) => {
                    all_refuse &= Refusal::is(&error);
                    faults.push(format!("{server}: {error:#}{}", hint(&error)));
                }
            }
        }
        let faults = faults.join("; ");
        Err(if all_refuse { Refusal(faults).into() } else { anyhow!(faults) })
    }

    async fn log_in(
        &self,
        server: &Server,
        name: &str,
        closed: &CancellationToken,
    ) -> anyhow::Result<Client> {
        let mut config = self.config.clone();
        config
            .application_name(name)
            .host(&server.host)
            .port(server.port)
            .ssl_negotiation(self.tls.negotiation);
        if let Some(address) = server.address {
            config.hostaddr(address);
        }
        // It is read each time, since passwords are changed while a scheduler runs.
        let filed = self.password_file.as_deref().filter(|_| config.get_password().is_none()).map(|file| {
            let (user, port) = (config.get_user().unwrap_or_default(), server.port.to_string());
            passwords::look_up(
                file,
                [server.name_in_password_file(), &port, config.get_dbname().unwrap_or(user), user],
            )
        });
        if let Some(Ok(Some(password))) = &filed {
            config.password(password);
        }
        let ways = self.tls.ways(server);
        let mut error = match self.open(&config, server, ways[0], closed).await {
            Ok(client) => return Ok(client),
            Err(error) => error,
        };
        if let Some(&other) = ways.get(1).filter(|_| depends_on_tls(&error)) {
            match self.open(&config, server, other, closed).await {
                Ok(client) => return Ok(client),
                Err(second) if code(&second).is_some() && format!("{second:#}") != format!("{error:#}") => {
                    error = second.context(format!("{error:#}; and then"));
                }
                Err(_) => {}
            }
        }
        Err(match filed {
            Some(Err(unused)) => error.context(format!("{unused:#}")),
            _ => error,
        })
    }

    async fn open(
        &self,
        config: &Config,
        server: &Server,
        way: SslMode,
        closed: &CancellationToken,
    ) -> anyhow::Result<Client> {
        let mut config = config.clone();
        config.ssl_mode(way);
        Ok(match way {
            SslMode::Disable => drive(config.connect(NoTls).await?, closed),
            _ => drive(config.connect(MakeRustlsConnect::new(self.tls.config(server)?)).await?, closed),
        })
    }
}

fn drive((client, connection): (Client, impl Future + Send + 'static), closed: &CancellationToken) -> Client {
    let closed = closed.clone().drop_guard();
    tokio::spawn(async move {
        connection.await;
        drop(closed);
    });
    client
}

/// Takes the parameters that tokio-postgres can honour by itself.
fn config(parameters: &mut Parameters) -> anyhow::Result<Config> {
    let mut config = Config::new();
    config.user(parameters.text("user").map_or_else(whoami::username, Ok).context("it names no user")?);
    if let Some(password) = parameters.text("password") {
        config.password(password);
    }
    if let Some(name) = parameters.text("dbname") {
        config.dbname(name);
    }
    if let Some(options) = parameters.text("options") {
        config.options(options);
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    config
        .channel_binding(parameters.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer));
    let orders = [("disable", LoadBalanceHosts::Disable), ("random", LoadBalanceHosts::Random)];
    config.load_balance_hosts(
        parameters.choice("load_balance_hosts", &orders)?.unwrap_or(LoadBalanceHosts::Disable),
    );
    // Only a server that takes writes is of any use.
    parameters.allow("target_session_attrs", &["any", "read-write", "primary"])?;
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    parameters.allow("gssencmode", &["disable", "prefer"])?;
    parameters.allow("client_encoding", &["UTF8", "UTF-8", "unicode", "auto"])?;
    parameters.allow("min_protocol_version", &["3.0"])?;

    config.keepalives(parameters.number::<i32>("keepalives")? != Some(0));
    let mut seconds =
        |name| anyhow::Ok(parameters.number(name)?.and_then(|n| positive(n, Duration::from_secs)));
    if let Some(idle) = seconds("keepalives_idle")? {
        config.keepalives_idle(idle);
    }
    if let Some(interval) = seconds("keepalives_interval")? {
        config.keepalives_interval(interval);
    }
    if let Some(count) = parameters.number("keepalives_count")?.filter(|&count| count > 0) {
        config.keepalives_retries(count);
    }
    let given = parameters.number("tcp_user_timeout")?;
    if let Some(timeout) =
        given.map_or(Some(2 * CONNECT_TIMEOUT), |given| positive(given, Duration::from_millis))
    {
        config.tcp_user_timeout(timeout);
    }
    Ok(config)
}

/// libpq takes zero and less to mean that there is no such limit.
fn positive(number: i32, unit: fn(u64) -> Duration) -> Option<Duration> {
    number.try_into().ok().filter(|&number| number > 0).map(unit)
}

/// Whether it might go otherwise with TLS turned on or off.
fn depends_on_tls(error: &anyhow::Error) -> bool {
    let is_unreachable = |cause: &io::Error| {
        use io::ErrorKind::{ConnectionRefused, PermissionDenied, TimedOut};
        [ConnectionRefused, PermissionDenied, TimedOut].contains(&cause.kind())
    };
    match code(error) {
        Some(code) => code.code().starts_with("28"),
        None => !error.root_cause().downcast_ref().is_some_and(is_unreachable),
    }
}

fn hint(error: &anyhow::Error) -> &'static str {
    let cause = error.root_cause().to_string();
    if code(error) == Some(&SqlState::INVALID_CATALOG_NAME) {
        "; make the database first, with `createdb`"
    } else if cause.starts_with("invalid peer certificate") {
        "; `sslrootcert` must hold its CA, and unless `sslmode` is weaker than `verify-full`, it must name the host"
    } else if cause == "server does not support TLS" {
        "; `sslmode=disable` does without"
    } else {
        ""
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(url: &str) -> anyhow::Result<Plan> {
        Parameters::new(url, |_| None).and_then(Plan::new)
    }

    #[test]
    fn tls_is_optional_by_default_only_on_this_machine() {
        let demands_tls = |url| {
            let plan = plan(url).unwrap();
            plan.servers.iter().map(|server| plan.tls.ways(server) == [SslMode::Require]).collect::<Vec<_>>()
        };
        assert_eq!(demands_tls("postgres://u@localhost,[::1],%2Frun,db/d"), [false, false, false, true]);
        assert_eq!(demands_tls("postgres://u@db/d?sslmode=disable"), [false]);
        assert_eq!(demands_tls("postgres://u@localhost/d?hostaddr=192.0.2.1"), [true]);
    }

    #[test]
    fn what_is_not_honoured_is_refused_by_name() {
        for pair in [
            "sslcrl=f",
            "service=s",
            "sslmode=on",
            "target_session_attrs=standby",
            "gssencmode=require",
            "x=1",
        ] {
            let error = plan(&format!("postgres://u@db/d?{pair}")).err().unwrap().to_string();
            assert!(error.starts_with(&format!("`{}`", pair.split('=').next().unwrap())), "{error}");
        }
    }
}
