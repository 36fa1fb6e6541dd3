//! The journal's rows in PostgreSQL.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::ensure;
use futures::TryStreamExt;
use tokio_postgres::Statement;
use tokio_postgres::types::ToSql;

use super::files::{Files, PIECE_BYTES};
use super::{RUNTIME, Term};
use crate::journal::{Rows, Store, Visit};

pub struct Shared {
    term: Arc<Term>,
    commit: Statement,
}

impl Shared {
    pub fn open(term: Arc<Term>) -> anyhow::Result<Shared> {
        let prepare = async {
            // Planning the statement takes longer than running it.
            term.journal
                .batch_execute(
                    "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off",
                )
                .await?;
            Ok(term.journal.prepare(include_str!("commit.sql")).await?)
        };
        Ok(Shared { commit: wait(&term, prepare)?, term })
    }
}

/// An error from the database ends the term, so that the next one starts from what was really committed.
fn wait<T>(term: &Term, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    RUNTIME.block_on(term.within(work)).inspect_err(|error| {
        if error.is::<tokio_postgres::Error>() {
            term.over.cancel();
        }
    })
}

fn signed(number: &u64) -> i64 {
    number.cast_signed()
}

/// The keys and values to write, and the keys to remove.
fn columns<K, C>(rows: &BTreeMap<K, Option<Vec<u8>>>, key: fn(&K) -> C) -> (Vec<C>, Vec<&[u8]>, Vec<C>) {
    let (keys, values) = rows.iter().filter_map(|(name, value)| Some((key(name), value.as_deref()?))).unzip();
    (keys, values, rows.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| key(name)).collect())
}

/// Joins output that lies end to end: each piece's file, its start and its bytes.
fn pieces(rows: &Rows) -> (Vec<String>, Vec<i64>, Vec<Vec<u8>>) {
    let (mut names, mut starts, mut pieces) = (Vec::new(), Vec::new(), Vec::new());
    for run in rows.output.chunk_by(|(one, _), (next, _)| one.is_followed_by(*next)) {
        let (first, bytes) = (run[0].0, run.iter().map(|(_, bytes)| &bytes[..]).collect::<Vec<_>>().concat());
        for (start, piece) in (i64::from(first.offset)..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES))
        {
            names.push(Files::segment_name(first.segment));
            starts.push(start);
            pieces.push(piece.to_vec());
        }
    }
    (names, starts, pieces)
}

impl Store for Shared {
    fn state(&self) -> anyhow::Result<Rows> {
        let (client, mut rows) = (&self.term.journal, Rows::default());
        let number = |row: &tokio_postgres::Row, column: usize| row.try_get(column).map(i64::cast_unsigned);
        wait(&self.term, async {
            for row in client.query("SELECT name, value FROM gangway_counters", &[]).await? {
                rows.counters.insert(row.try_get(0)?, number(&row, 1)?);
            }
            for row in client.query("SELECT id, stored FROM gangway_executors", &[]).await? {
                rows.executors.insert(number(&row, 0)?, row.try_get(1)?);
            }
            for row in client.query("SELECT id, applied FROM gangway_reports", &[]).await? {
                rows.reports.insert(number(&row, 0)?, number(&row, 1)?);
            }
            for row in client.query("SELECT name, stored FROM gangway_launches", &[]).await? {
                rows.launches.insert(row.try_get(0)?, row.try_get(1)?);
            }
            for row in client.query("SELECT job, key, stored FROM gangway_tapes", &[]).await? {
                rows.tapes.insert((number(&row, 0)?, number(&row, 1)?), row.try_get(2)?);
            }
            let has_rows = "SELECT FROM gangway_jobs UNION ALL SELECT FROM gangway_files LIMIT 1";
            ensure!(
                !rows.counters.is_empty() || client.query_opt(has_rows, &[]).await?.is_none(),
                "a migration into it was not finished; run `gangway migrate` again"
            );
            Ok(rows)
        })
    }

    fn entries(&self, visit: Visit) -> anyhow::Result<()> {
        wait(&self.term, async {
            let all = "SELECT job, commit, entries FROM gangway_jobs ORDER BY job, commit";
            let mut rows = std::pin::pin!(self.term.journal.query_raw(all, [0; 0]).await?);
            while let Some(row) = rows.try_next().await? {
                visit(
                    row.try_get::<_, i64>(0)?.cast_unsigned(),
                    row.try_get::<_, i64>(1)?.cast_unsigned(),
                    row.try_get(2)?,
                )?;
            }
            Ok(())
        })
    }

    fn write(&mut self, rows: &Rows) -> anyhow::Result<()> {
        let counters: (Vec<_>, Vec<_>) =
            rows.counters.iter().map(|(name, value)| (name, signed(value))).unzip();
        let entries: (Vec<_>, Vec<_>, Vec<_>) = rows
            .entries
            .iter()
            .map(|(job, commit, entries)| (signed(job), signed(commit), entries))
            .collect();
        let removed_jobs: Vec<_> = rows.removed_jobs.iter().map(signed).collect();
        let reports: (Vec<_>, Vec<_>) =
            rows.reports.iter().map(|(id, applied)| (signed(id), signed(applied))).unzip();
        let (executors, launches, pieces) =
            (columns(&rows.executors, signed), columns(&rows.launches, String::clone), pieces(rows));
        let (written, tapes, removed) = columns(&rows.tapes, |(job, key)| (signed(job), signed(key)));
        let [written, removed]: [(Vec<_>, Vec<_>); 2] =
            [written, removed].map(|keys| keys.into_iter().unzip());
        let parameters: &[&[&(dyn ToSql + Sync)]] = &[
            &[&self.term.number],
            &[&counters.0, &counters.1],
            &[&entries.0, &entries.1, &entries.2, &removed_jobs],
            &[&executors.0, &executors.1, &executors.2],
            &[&reports.0, &reports.1],
            &[&launches.0, &launches.1, &launches.2],
            &[&pieces.0, &pieces.1, &pieces.2],
            &[&written.0, &written.1, &tapes, &removed.0, &removed.1],
        ];
        let commit = async {
            ensure!(
                self.term.journal.execute(&self.commit, &parameters.concat()).await? == 1,
                "another scheduler leads"
            );
            Ok(())
        };
        wait(&self.term, commit).inspect_err(|error| {
            tracing::error!("cannot commit: {error:#}");
            self.term.over.cancel();
        })
    }
}
