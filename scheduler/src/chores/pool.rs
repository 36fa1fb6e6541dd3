//! Keeps a provider in step with its pool. It acts only on what has been committed, so a restart at any
//! moment leaks no executor.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use gangway_lifecycle::{LaunchNews, LaunchState};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::core::Core;
use crate::driver::Handle;
use crate::pools::{Launch, Pace, Pauses, Progress, Provider};

const AFTER_A_SILENT_CORE: Duration = Duration::from_secs(1);
/// It doubles with each failure.
const AFTER_A_FAILED_STOP: Duration = Duration::from_secs(5);
const LONGEST_AFTER_A_FAILED_STOP: Duration = Duration::from_secs(120);
const STARTS_AT_ONCE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Started,
    /// An earlier scheduler has started it.
    Awaited,
    Kept,
    Stopped,
}

/// A pool with no provider has been taken out of the config. Its executors exit once they are released, and
/// their launches are remembered until it is back to stop them.
pub async fn run(pool: usize, provider: Option<Box<dyn Provider>>, handle: Handle) {
    let starts = Semaphore::new(STARTS_AT_ONCE);
    let mut runner = Runner {
        provider: provider.as_deref(),
        handle: &handle,
        starts: &starts,
        pace: Pace::new(provider.as_ref().map_or(Pauses::LOCAL, |provider| provider.pauses())),
        started: BTreeSet::new(),
        stops: BTreeMap::new(),
        busy: BTreeSet::new(),
        calls: FuturesUnordered::new(),
    };
    loop {
        let Ok((launches, mut changed)) =
            handle.read(move |core| Ok((launches(core, pool), core.launches_changed.subscribe()))).await
        else {
            tokio::time::sleep(AFTER_A_SILENT_CORE).await;
            continue;
        };
        let is_underway =
            launches.values().any(|(_, wanted)| matches!(wanted, Wanted::Started | Wanted::Awaited));
        if runner.pace.due() <= Instant::now() {
            runner.compare(&launches).await;
            runner.pace.note_answer(is_underway);
        }
        runner.act(&launches);
        let next = tokio::time::sleep_until(runner.pace.due());
        let mut next = std::pin::pin!(next);
        loop {
            tokio::select! {
                Some(name) = runner.calls.next() => {
                    runner.busy.remove(&name);
                    // It may have been given up while it was being started.
                    if launches.get(&name).is_some_and(|(_, wanted)| *wanted == Wanted::Stopped) {
                        break;
                    }
                }
                _ = changed.changed() => break,
                () = &mut next => break,
            }
        }
    }
}

/// A leader that was frozen would take its successor's executors for strays. The core answers only under its lease.
async fn still_leads(handle: &Handle) -> bool {
    handle.ask(|_| Ok(())).await.is_ok()
}

type Launches = BTreeMap<String, (u32, Wanted)>;

fn launches(core: &Core, pool: usize) -> Launches {
    let launches = core.cluster.pools().get(pool).into_iter().flat_map(|pool| pool.launches());
    let wanted = |state: &LaunchState| match state {
        LaunchState::Requested(request) if request.is_inherited => Wanted::Awaited,
        LaunchState::Requested(_) => Wanted::Started,
        LaunchState::Live(_) => Wanted::Kept,
        LaunchState::Stopping => Wanted::Stopped,
    };
    launches.map(|(name, launch)| (name.clone(), (launch.slot, wanted(&launch.state)))).collect()
}

struct Runner<'a> {
    provider: Option<&'a dyn Provider>,
    handle: &'a Handle,
    starts: &'a Semaphore,
    pace: Pace,
    started: BTreeSet<String>,
    /// For each launch that is being stopped, the pause after its next failure.
    stops: BTreeMap<String, Duration>,
    /// The launches that `calls` are about. Each has one at a time.
    busy: BTreeSet<String>,
    calls: FuturesUnordered<BoxFuture<'a, String>>,
}

impl Runner<'_> {
    fn act(&mut self, launches: &Launches) {
        self.started.retain(|name| launches.contains_key(name));
        self.stops.retain(|name, _| launches.contains_key(name));
        for (name, &(slot, wanted)) in launches {
            let launch = || Launch { name: name.clone(), slot };
            match wanted {
                Wanted::Started if self.started.insert(name.clone()) => self.start(launch()),
                Wanted::Stopped => self.stop(launch()),
                _ => {}
            }
        }
    }

    fn start(&mut self, launch: Launch) {
        let (Some(provider), handle, starts) = (self.provider, self.handle, self.starts) else { return };
        self.busy.insert(launch.name.clone());
        self.pace.note_launch();
        self.calls.push(Box::pin(async move {
            let (_turn, name) = (starts.acquire().await, launch.name.clone());
            if !still_leads(handle).await {
                return name;
            }
            tracing::info!(executor = name, "launching");
            if let Err(error) = provider.start(&launch).await {
                _ = handle
                    .tell(move |core| {
                        core.cluster.hear_of_launch(&name, LaunchNews::Failed(format!("{error:#}")))
                    })
                    .await;
            }
            launch.name
        }));
    }

    fn stop(&mut self, launch: Launch) {
        if !self.busy.insert(launch.name.clone()) {
            return;
        }
        let (Some(provider), handle) = (self.provider, self.handle) else {
            return tracing::warn!(
                executor = launch.name,
                "cannot stop it, since its pool is not in the config; put the pool back, with `max_executors = 0`"
            );
        };
        let pause = self.stops.entry(launch.name.clone()).or_insert(AFTER_A_FAILED_STOP);
        let pause = std::mem::replace(pause, (*pause * 2).min(LONGEST_AFTER_A_FAILED_STOP));
        self.calls.push(Box::pin(async move {
            let name = launch.name.clone();
            if !still_leads(handle).await {
                tokio::time::sleep(AFTER_A_FAILED_STOP).await;
                return name;
            }
            match provider.stop(&launch).await {
                Err(error) => {
                    tracing::warn!(executor = name, "cannot stop it, and will try again: {error:#}");
                    _ = handle
                        .tell(move |core| {
                            core.cluster.hear_of_launch(&name, LaunchNews::WillNotStop(format!("{error:#}")))
                        })
                        .await;
                    tokio::time::sleep(pause).await;
                }
                Ok(()) => {
                    tracing::info!(executor = name, "stopped");
                    _ = handle
                        .tell(move |core| core.cluster.hear_of_launch(&name, LaunchNews::Stopped))
                        .await;
                }
            }
            launch.name
        }));
    }

    /// Tells the core how its launches are getting on, and stops what it does not know.
    async fn compare(&mut self, launches: &Launches) {
        let Some(provider) = self.provider else { return };
        let mut found = match provider.list().await {
            Ok(found) => found,
            Err(error) => return tracing::warn!("cannot list a pool's executors: {error:#}"),
        };
        let mut news = Vec::new();
        for (name, &(_, wanted)) in launches {
            let progress = found.remove(name).unwrap_or_else(|| Progress::Ended("it has disappeared".into()));
            let is_underway =
                wanted == Wanted::Awaited || wanted == Wanted::Started && self.started.contains(name);
            news.extend((is_underway && !self.busy.contains(name)).then(|| (name.clone(), progress)));
        }
        found.into_keys().for_each(|name| self.stop(Launch { name, slot: u32::MAX }));
        let apply = |core: &mut Core| {
            for (name, progress) in news {
                match progress {
                    Progress::Underway(note) => core.cluster.hear_of_launch(&name, LaunchNews::Waiting(note)),
                    Progress::Ended(cause) => core.cluster.hear_of_launch(&name, LaunchNews::Failed(cause)),
                }
            }
        };
        _ = self.handle.tell(apply).await;
    }
}
