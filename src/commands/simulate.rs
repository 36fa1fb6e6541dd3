use std::process::ExitCode;
use std::time::Duration;

use clap::ValueEnum;
use gangway_common::units::parse_duration;
use gangway_simulator::{Bill, Outcome, Policy, Scaling, Settings, simulate, simulate_scaling};

use crate::print;
use crate::workload_args::WorkloadArgs;

/// Compare admission policies on a workload, with the real core on a virtual clock
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workload: WorkloadArgs,
    /// The policies to compare [default: all, or fair alone with --schedule]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    policy: Vec<Choice>,
    /// Compare rules for growing and shrinking a pool instead, with executors that take this long to boot
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with_all = ["policy", "schedule", "report"])]
    boot_time: Option<Duration>,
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
    fn compare_scaling(&self, boot_time: Duration) -> anyhow::Result<ExitCode> {
        let workload = self.workload.load()?;
        anyhow::ensure!(
            workload.executors.iter().all(|&vcores| vcores == workload.executors[0]),
            "--boot-time needs a workload whose executors are all alike"
        );
        let settings =
            Settings { starvation_threshold: self.workload.starvation_threshold, ..Settings::default() };
        let row = |(name, scaling): (&str, Scaling)| {
            let Bill { mean_job, idle, paid, launches } =
                simulate_scaling(&workload, settings, scaling, boot_time);
            let hours = |time: Duration| format!("{:.2}", time.as_secs_f64() / 3600.0);
            [
                name.to_owned(),
                format!("{:.1}", mean_job.as_secs_f64()),
                hours(idle),
                hours(paid),
                launches.to_string(),
            ]
        };
        let rules = [
            ("spark", Scaling::Spark),
            ("gangway", Scaling::Gangway(None)),
            ("gangway, idle 60s", Scaling::Gangway(Some(Duration::from_secs(60)))),
        ];
        print::table(["RULE", "MEAN JOB (s)", "IDLE (h)", "PAID (h)", "LAUNCHES"], rules.map(row))?;
        Ok(ExitCode::SUCCESS)
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        if let Some(boot_time) = self.boot_time {
            return self.compare_scaling(boot_time);
        }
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
