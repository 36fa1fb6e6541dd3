//! One scheduler's time as the leader. It holds a lease, and its term's number fences every write.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow, ensure};
use gangway_common::Time;
use parking_lot::Mutex;
use tokio_postgres::Client;
use tokio_util::sync::CancellationToken;

use super::{Database, RUNTIME};

/// By the database's clock.
const LEASE: Duration = Duration::from_millis(2500);
/// A leader takes its own lease to be this much shorter.
const MARGIN: Duration = Duration::from_millis(200);
const RENEWALS: Duration = Duration::from_millis(250);

/// A leader that froze in the middle of a statement would hold the takeover up.
const EVICT: &str = "SELECT pg_terminate_backend(pid) FROM gangway_leader, pg_stat_activity
    WHERE expires < clock_timestamp() AND application_name = holder AND usename = session_user";
const TAKE: &str = "UPDATE gangway_leader
    SET term = term + 1, holder = $1, address = $2, expires = clock_timestamp() + make_interval(secs => $3)
    WHERE expires < clock_timestamp() OR term = $4 RETURNING term, clock_timestamp()";
const RENEW: &str =
    "UPDATE gangway_leader SET expires = clock_timestamp() + make_interval(secs => $2) WHERE term = $1";

pub struct Term {
    pub number: i64,
    /// The database's time, which all schedulers go by, and when it was that.
    pub clock: (Instant, Time),
    /// Cancelled when the lease runs out, or a connection breaks, or a write fails.
    pub over: CancellationToken,
    held_until: Mutex<Instant>,
    lease: Client,
    pub(super) journal: Client,
    pub files: Client,
}

impl Term {
    /// `None` while another leads. `ended` is this scheduler's own last term, which it need not wait out.
    pub async fn take(
        database: &Database,
        client: &Client,
        address: &str,
        ended: i64,
    ) -> anyhow::Result<Option<Arc<Term>>> {
        let is_free = "SELECT FROM gangway_leader WHERE expires < clock_timestamp() OR term = $1";
        if client.query_opt(is_free, &[&ended]).await?.is_none() {
            return Ok(None);
        }
        let holder = format!("{} leader {:08x}", database.name(), getrandom::u32()?);
        let over = CancellationToken::new();
        let connect = || database.connect(&holder, over.clone());
        let (lease, journal, files) = tokio::try_join!(connect(), connect(), connect())?;
        client.batch_execute(EVICT).await?;
        let asked_at = Instant::now();
        let Some(row) = lease.query_opt(TAKE, &[&holder, &address, &LEASE.as_secs_f64(), &ended]).await?
        else {
            return Ok(None);
        };
        let time = Time::ZERO + row.try_get::<_, SystemTime>(1)?.duration_since(SystemTime::UNIX_EPOCH)?;
        let held_until = Mutex::new(asked_at + LEASE - MARGIN);
        let term = Arc::new(Term {
            number: row.try_get(0)?,
            clock: (Instant::now(), time),
            over,
            held_until,
            lease,
            journal,
            files,
        });
        RUNTIME.spawn(term.clone().keep());
        Ok(Some(term))
    }

    async fn keep(self: Arc<Self>) {
        let renew = async {
            loop {
                tokio::time::sleep(RENEWALS).await;
                let (asked_at, until) = (Instant::now(), *self.held_until.lock());
                ensure!(asked_at < until, "this scheduler was held up until its lease ran out");
                let renewed = tokio::time::timeout_at(until.into(), self.extend(LEASE)).await;
                ensure!(renewed.context("PostgreSQL does not answer")?? == 1, "another scheduler leads");
                *self.held_until.lock() = asked_at + LEASE - MARGIN;
            }
        };
        if let Some(Err::<(), _>(error)) = self.over.run_until_cancelled(renew).await {
            tracing::warn!("cannot renew the lease: {error:#}");
        }
        self.over.cancel();
    }

    async fn extend(&self, by: Duration) -> Result<u64, tokio_postgres::Error> {
        self.lease.execute(RENEW, &[&self.number, &by.as_secs_f64()]).await
    }

    /// Whether it is certain that no other scheduler leads yet. After a freeze this is false at once.
    pub fn is_held(&self) -> bool {
        if *self.held_until.lock() <= Instant::now() {
            self.over.cancel();
        }
        !self.over.is_cancelled()
    }

    /// Lets a standby take over without waiting.
    pub async fn give_up(&self) {
        self.over.cancel();
        _ = tokio::time::timeout(RENEWALS, self.extend(Duration::ZERO)).await;
    }

    /// Gives up on `work` when the term ends, since the database may never answer.
    pub async fn within<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        self.over
            .run_until_cancelled(work)
            .await
            .unwrap_or_else(|| Err(anyhow!("this scheduler no longer leads")))
    }
}
