use std::process::ExitCode;

use clap::ValueEnum;
use gangway_simulator::{Outcome, Policy, Settings, simulate};

use crate::workload_args::WorkloadArgs;

/// Compare admission policies on a workload, with the real core on a virtual clock
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workload: WorkloadArgs,
    /// The policies to compare [default: all, or fair alone with --schedule]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    policy: Vec<Choice>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Choice {
    /// Gangs that fit, then blocking tasks, oldest job first
    Greedy,
    /// The same, but nothing starts in the way of a starved gang
    Drain,
    /// EASY backfilling on time limits, as in Slurm
    Easy,
    /// Gangway's own
    Fair,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let choices = match (&self.policy[..], self.workload.schedule.is_some()) {
            ([], false) => Choice::value_variants(),
            ([], true) => &[Choice::Fair],
            ([_, _, ..], true) => {
                anyhow::bail!("--schedule holds one policy's schedule; choose it with --policy")
            }
            (choices, _) => choices,
        };
        let workload = self.workload.load()?;
        let run = |choice: Choice| {
            let (name, policy) = match choice {
                Choice::Greedy => ("greedy", Policy::Greedy),
                Choice::Drain => ("drain", Policy::Drain),
                Choice::Easy => ("easy", Policy::Easy),
                Choice::Fair => ("fair", Policy::Fair),
            };
            let settings = Settings { policy, starvation_threshold: self.workload.starvation_threshold };
            Outcome::new(name, &workload, simulate(&workload, settings))
        };
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = choices.iter().map(|&choice| scope.spawn(move || run(choice))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        self.workload.present(&workload, &outcomes)?;
        Ok(ExitCode::SUCCESS)
    }
}
