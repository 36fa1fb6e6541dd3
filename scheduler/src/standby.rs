//! The life of a scheduler that shares its cluster: it stands by, leads, and stands by again.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;
use tokio_postgres::Client;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Config;
use crate::credentials::Credentials;
use crate::postgres::{Database, MARKER, Refusal, Term, secrets};
use crate::secrets::Secrets;
use crate::service::Scheduler;
use crate::storage::Storage;
use crate::{journal, state_dir};

const CAMPAIGNS: Duration = Duration::from_millis(100);
const ROLL_CALLS: Duration = Duration::from_secs(1);
/// A query that takes longer has probably lost its server.
const PATIENCE: Duration = Duration::from_secs(10);

/// A connection that is made again after each fault.
struct Link {
    database: Database,
    client: Option<Arc<Client>>,
    last_fault: String,
}

impl Link {
    fn new(database: &Database) -> Link {
        Link { database: database.clone(), client: None, last_fault: String::new() }
    }

    async fn attempt<T, F: Future<Output = anyhow::Result<T>>>(
        &mut self,
        work: impl FnOnce(Arc<Client>) -> F,
    ) -> anyhow::Result<T> {
        let client = match self.client.take() {
            Some(client) => client,
            None => Arc::new(self.database.connect_and_create_tables().await?),
        };
        let done =
            tokio::time::timeout(PATIENCE, work(client.clone())).await.context("it does not answer")??;
        (self.client, self.last_fault) = (Some(client), String::new());
        Ok(done)
    }

    fn warn(&mut self, error: &anyhow::Error) {
        let fault = format!("{error:#}");
        if fault != self.last_fault {
            tracing::warn!("cannot use PostgreSQL, trying again: {fault}");
        }
        self.last_fault = fault;
    }
}

/// Runs until `shutdown`.
pub async fn lead_or_stand_by(
    config: Config,
    database: Database,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let dir = &config.state_dir;
    let _lock = state_dir::claim(dir)?;
    anyhow::ensure!(
        !dir.join(journal::FILE).try_exists()?,
        "{} holds a cluster of its own\nhint: move that to PostgreSQL with `gangway migrate`, or name an empty folder",
        dir.display()
    );
    // It listens only while it leads, which is how the others find the leader.
    let (bound, address) =
        config.bind().and_then(|(listener, address)| Ok((listener.local_addr()?, address)))?;
    let mut link = Link::new(&database);
    let Some(secrets) = shutdown.run_until_cancelled(agree_on_secrets(&mut link)).await else {
        return Ok(());
    };
    let secrets = secrets?;
    let credentials = Arc::new(Credentials::new(secrets.clone(), &address)?);
    std::fs::write(dir.join(MARKER), "")?;
    let (schedulers, mut known) = watch::channel(Vec::new());
    let roll_call =
        call_the_roll(Link::new(&database), address.clone(), credentials.clone(), dir.clone(), schedulers);
    let _roll_call = AbortOnDropHandle::new(tokio::spawn(roll_call));
    shutdown.run_until_cancelled(known.changed()).await;
    let mut ended = -1;
    loop {
        tracing::info!(%address, "standing by");
        let Some(term) = shutdown.run_until_cancelled(campaign(&mut link, &address, ended)).await else {
            return Ok(());
        };
        if term.within(secrets::offer(&term.files, secrets.clone())).await.is_ok_and(|now| now != secrets) {
            term.give_up().await;
            anyhow::bail!(
                "the cluster's credentials have been replaced since this scheduler started; start it again"
            );
        }
        tracing::info!(term = term.number, "taking the lead");
        let (config, storage, credentials, known) =
            (config.clone(), Storage::Shared(term.clone()), credentials.clone(), known.clone());
        let start = move || {
            let listen = || TcpListener::bind(bound).with_context(|| format!("cannot listen on {bound}"));
            Scheduler::open(config, storage, || Ok((listen()?, credentials, known)))
        };
        let stop = shutdown.child_token();
        let (over, stopped) = (term.over.clone(), stop.clone());
        let _stopper = AbortOnDropHandle::new(tokio::spawn(async move {
            over.cancelled().await;
            stopped.cancel();
        }));
        let result = async { tokio::task::spawn_blocking(start).await??.serve(stop).await }.await;
        let was_held = term.is_held();
        term.give_up().await;
        match result {
            // Leading again would not mend it.
            Err(error) if was_held => return Err(error),
            Err(error) => tracing::warn!("no longer leading: {error:#}"),
            Ok(()) if shutdown.is_cancelled() => return Ok(()),
            Ok(()) => tracing::warn!("no longer leading: the lease or the connection to PostgreSQL was lost"),
        }
        ended = term.number;
        // Another scheduler may do better.
        tokio::time::sleep(CAMPAIGNS).await;
    }
}

async fn campaign(link: &mut Link, address: &str, ended: i64) -> Arc<Term> {
    let database = &link.database.clone();
    loop {
        match link.attempt(|client| async move { Term::take(database, &client, address, ended).await }).await
        {
            Ok(Some(term)) => return term,
            Ok(None) => {}
            Err(error) => link.warn(&error),
        }
        tokio::time::sleep(CAMPAIGNS).await;
    }
}

/// The first scheduler makes them. A database that is not up yet is waited for, and one that refuses is not.
async fn agree_on_secrets(link: &mut Link) -> anyhow::Result<Secrets> {
    loop {
        match link.attempt(|client| async move { secrets::offer(&client, Secrets::generate()?).await }).await
        {
            Err(error) if !Refusal::is(&error) => link.warn(&error),
            secrets => return secrets.context("cannot use PostgreSQL"),
        }
        tokio::time::sleep(ROLL_CALLS).await;
    }
}

/// Keeps the access files listing every scheduler that has run in the last week, with the leader first.
async fn call_the_roll(
    mut link: Link,
    address: String,
    credentials: Arc<Credentials>,
    dir: PathBuf,
    known: watch::Sender<Vec<String>>,
) {
    let (address, credentials, dir, known) = (&address, &credentials, &dir, &known);
    loop {
        let call = |client: Arc<Client>| async move {
            let answer = "INSERT INTO gangway_schedulers VALUES ($1, now()) ON CONFLICT (address) DO UPDATE SET seen = now()";
            client.execute(answer, &[address]).await?;
            let list = "SELECT one.address FROM gangway_schedulers AS one, gangway_leader AS leader
                WHERE seen > now() - interval '7 days' ORDER BY one.address <> leader.address, one.address";
            let addresses = client
                .query(list, &[])
                .await?
                .iter()
                .map(|row| row.try_get(0))
                .collect::<Result<Vec<String>, _>>()?;
            if addresses != *known.borrow() {
                credentials.write_files(dir, &addresses.join(","), true)?;
                known.send_replace(addresses);
            }
            Ok(())
        };
        if let Err(error) = link.attempt(call).await {
            link.warn(&error);
        }
        tokio::time::sleep(ROLL_CALLS).await;
    }
}
