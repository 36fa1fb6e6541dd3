//! Random jobs, and what their tasks compute.

use std::hash::{DefaultHasher, Hash, Hasher};

use gangway_common::job_file::JobFile;
use gangway_common::plan::Plan;
use gangway_common::{AttemptId, TaskId};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

/// A gentle job has no cause to fail, or to run a task twice. With `retries`, every stage may run again and
/// has just that many.
pub fn random_plan(rng: &mut ChaCha8Rng, gentle: bool, retries: Option<u32>) -> Plan {
    loop {
        let mode = ["blocking", "blocking", "pipelined"].choose(rng).unwrap();
        let on_failure = ["stop", "continue"].choose(rng).unwrap();
        let fallback = if rng.random_ratio(1, 4) { "1s" } else { "null" };
        let mut text =
            format!("mode: {mode}\non_failure: {on_failure}\nfallback_after: {fallback}\nstages:\n");
        for index in 0..rng.random_range(1..=5) {
            let run = if gentle {
                "steady"
            } else {
                ["steady", "steady", "varying", "varying", "flaky"].choose(rng).unwrap()
            };
            let mut from = Vec::new();
            for writer in (0..index)
                .filter(|writer| rng.random_ratio(if writer + 1 == index { 7 } else { 2 }, 8))
                .collect::<Vec<_>>()
            {
                let partition = ["hash", "hash", "forward"].choose(rng).unwrap();
                from.push(format!(
                    "{{stage: s{writer}, partition: {partition}, materialize: {}}}",
                    rng.random_ratio(1, 3)
                ));
            }
            let output = format!("output: o{index}");
            let previous = format!("{{stage: s{}, each: true}}", index - 1);
            let after = if index > 0 {
                *["s0", &previous, &previous, "[]", "[]", "[]", "[]"].choose(rng).unwrap()
            } else {
                "[]"
            };
            let count =
                *["tasks: 1", "tasks: 2", "tasks: 3", "each: {glob: x}", "tasks: null"].choose(rng).unwrap();
            let extra =
                *["max_parallel: 2", &output, "tolerations: [{operator: Exists}]", "env: {}", "env: {}"]
                    .choose(rng)
                    .unwrap();
            let input = if from.is_empty() && rng.random() { "data" } else { "null" };
            let (rerun, restartable) =
                (rng.random_ratio(19, 20) || retries.is_some(), !gentle && rng.random_ratio(1, 6));
            text += &format!(
                "- {{name: s{index}, run: {run}, {count}, {extra}, from: [{}], after: {after}, input: {input}, gang: {}, \
                 pausable: {}, restartable: {}, rerun: {rerun}, retries: {}}}\n",
                from.join(", "),
                rng.random_ratio(1, 8),
                rng.random_ratio(1, 3),
                restartable && rerun,
                retries.unwrap_or(if rerun { rng.random_range(0..4) } else { 0 }),
            );
        }
        let compile = |text: &str| JobFile { text, ..JobFile::default() }.compile();
        if let Ok(plan) = compile(&text) {
            // Enough tasks to be prefetched, in some of the jobs that have no gang to outgrow the cluster.
            let widens = *mode == "blocking" && !text.contains("gang: true") && text.len() % 2 == 0;
            return compile(&text.replace("tasks: 3", "tasks: 20")).ok().filter(|_| widens).unwrap_or(plan);
        }
    }
}

/// What one attempt wrote, and from what.
#[derive(Clone, Debug)]
pub struct Made {
    pub value: u64,
    pub inputs: Vec<(TaskId, u64)>,
}

impl Made {
    /// With `varies`, no two attempts write the same.
    pub fn new(task: TaskId, inputs: Vec<(TaskId, u64)>, varies: Option<AttemptId>) -> Made {
        let mut hasher = DefaultHasher::new();
        (task, &inputs, varies).hash(&mut hasher);
        Made { value: hasher.finish(), inputs }
    }
}
