//! Pools, as the API shows them and as `why` speaks of them.

use gangway_common::placement::Exclusion;
use gangway_common::units::{brief, count};
use gangway_common::{Amounts, Time};
use gangway_lifecycle::Pool;
use gangway_proto::time::to_timestamp;
use gangway_proto::v1;

pub fn view(pool: &Pool, provider: &str) -> v1::Pool {
    let (num_executors, launching) = (pool.executors().count() as u32, pool.requests().count() as u32);
    v1::Pool {
        name: pool.settings().name.clone(),
        provider: provider.to_owned(),
        min_executors: pool.settings().min_executors,
        max_executors: pool.settings().max_executors,
        num_executors,
        launching,
        stopping: pool.launches().len() as u32 - num_executors - launching,
        vcores: pool.capacity().vcores,
        idle_timeout_seconds: pool.idle_timeout().as_secs_f64(),
        waiting_for: waiting_for(pool),
        error: pool.failure().map(|failure| failure.cause.clone()),
        failures: pool.failure().map_or(0, |failure| failure.in_a_row),
        retry_at: pool.failure().map(|failure| to_timestamp(failure.retry_at)),
    }
}

fn waiting_for(pool: &Pool) -> Option<String> {
    let stuck = pool.stuck().map(|(name, cause)| format!("executor {name} cannot be stopped: {cause}"));
    let notes = pool.requests().filter_map(|(_, request)| Some((request.at, request.note.as_ref()?)));
    stuck.or_else(|| notes.min().map(|(_, note)| note.clone()))
}

pub fn describe(pool: &Pool, exclusion: Option<&Exclusion>, now: Time) -> String {
    let name = &pool.settings().name;
    if let Some(exclusion) = exclusion {
        return format!("pool {name} cannot run it: {exclusion}");
    }
    let each = Amounts {
        memory: if pool.capacity().memory == u64::MAX { 0 } else { pool.capacity().memory },
        ..pool.capacity().clone()
    };
    let (live, most) = (pool.executors().count(), count(pool.settings().max_executors, "executor"));
    let mut parts = vec![format!("pool {name} has {live} of at most {most}, each with {each}")];
    parts.extend(
        Some(pool.requests().count())
            .filter(|&launching| launching > 0)
            .map(|launching| format!("{launching} launching")),
    );
    parts.extend(waiting_for(pool));
    if let Some(failure) = pool.failure() {
        parts.push(format!(
            "launching has failed {}, last because {}",
            count(failure.in_a_row, "time"),
            failure.cause
        ));
        parts.extend(
            (failure.retry_at > now).then(|| format!("it tries again in {}", brief(failure.retry_at - now))),
        );
    }
    parts.join("; ")
}
