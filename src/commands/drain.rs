use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use gangway_client::{Client, v1};
use gangway_common::units::count;

use crate::print;

/// Give executors no new work, so that they can be stopped with no loss
#[derive(clap::Args)]
pub struct Args {
    /// The executors' names
    #[arg(required = true, value_name = "EXECUTOR")]
    executors: Vec<String>,
    /// Return only when they run no task and hold no output that a job needs
    #[arg(long, conflicts_with = "undo")]
    wait: bool,
    /// Give them work again, also if they were set aside for failing tasks
    #[arg(long)]
    undo: bool,
}

impl Args {
    pub async fn run(self, client: Client) -> anyhow::Result<ExitCode> {
        let (mut executors, mut code) = (Vec::new(), ExitCode::SUCCESS);
        let calls = self.executors.iter().map(|name| client.drain(name, self.undo));
        for cordoned in futures::future::join_all(calls).await {
            executors.extend(print::unless_refused(cordoned, &mut code)?);
        }
        let names: Vec<_> = executors.iter().map(|executor| executor.name.clone()).collect();
        let mut said = BTreeMap::new();
        while self.wait && executors.iter().any(|executor| awaited(executor).is_some()) {
            for (name, what) in
                executors.iter().filter_map(|executor| Some((&executor.name, awaited(executor)?)))
            {
                if said.insert(name.clone(), what.clone()).as_ref() != Some(&what) {
                    print::note(format_args!("waiting for executor {name}: {what}"));
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
            executors = client.executors().await?.executors;
            executors.retain(|executor| names.contains(&executor.name));
        }
        for name in &names {
            // A pool releases an executor as soon as it is cordoned and idle.
            let found = executors.iter().find(|executor| executor.name == *name);
            let state = found.map_or("gone".into(), |executor| executor.state().to_string());
            print::note(format_args!("executor {name} is {state}"));
        }
        Ok(code)
    }
}

/// What keeps it from being safe to stop.
fn awaited(executor: &v1::Executor) -> Option<String> {
    Some(match (executor.state(), executor.used_vcores, executor.paused_tasks) {
        (v1::ExecutorState::Drained | v1::ExecutorState::Down, ..) => return None,
        (v1::ExecutorState::Draining, 0, 0) => "it holds output that a job still needs".into(),
        (v1::ExecutorState::Draining, 0, paused) => format!("it has {}", count(paused, "paused task")),
        (v1::ExecutorState::Draining, used, _) => format!("tasks still run on {}", count(used, "vcore")),
        (state, ..) => format!("it is {state}"),
    })
}
