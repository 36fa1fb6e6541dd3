//! The `slurm` provider: each executor is a batch job on one node.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use gangway_common::GPU;
use gangway_lifecycle::PoolSettings;
use tokio::process::Command;

use super::process::{child, last_words, output};
use super::{Bootstrap, Launch, Progress, Provider};

/// An executor drains for this part of its allocation, and has left this long before the end of it.
const DRAINING_PART: u32 = 10;
const MARGIN: Duration = Duration::from_secs(20);
const SHORTEST_DRAIN: Duration = Duration::from_secs(20);

/// Slurm's commands take options from variables with these prefixes, which could hide jobs, make `sbatch` wait, or
/// describe the job that the scheduler itself runs in.
const OPTION_PREFIXES: [&str; 4] = ["SBATCH_", "SCANCEL_", "SLURM_", "SQUEUE_"];
/// Those that only say how to reach Slurm, or who pays and where jobs go.
const KEPT_VARIABLES: [&str; 11] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
    "SLURM_SACK_SOCKET",
    "SBATCH_ACCOUNT",
    "SBATCH_CONSTRAINT",
    "SBATCH_PARTITION",
    "SBATCH_QOS",
    "SBATCH_RESERVATION",
    "SBATCH_WCKEY",
];

/// What `sbatch_args` may not have: the spellings of each option, and what to do instead.
const REFUSED_OPTIONS: [(&[&str], &str); 5] = [
    (&["-t", "--time"], "set `time_limit`"),
    (
        &["-M", "--cluster", "--clusters"],
        "set SLURM_CLUSTERS for the scheduler, so that squeue and scancel use it too",
    ),
    (&["-o", "--output"], "set `log_dir`"),
    (&["-J", "--job-name"], "the pool finds its jobs by their names"),
    (&["-a", "--array", "-W", "--wait", "--wrap"], "each executor is one plain batch job"),
];

/// The states from which a job will not go on to run.
const ENDED: [&str; 11] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "COMPLETING",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "SPECIAL_EXIT",
    "TIMEOUT",
];

#[derive(Clone, Debug)]
pub struct Config {
    minutes: u64,
    sbatch_args: Vec<String>,
    log_dir: PathBuf,
}

impl Config {
    pub fn new(
        time_limit: Duration,
        sbatch_args: Vec<String>,
        log_dir: Option<PathBuf>,
    ) -> anyhow::Result<Config> {
        ensure!(
            (60..=365 * 24 * 3600).contains(&time_limit.as_secs()),
            "`time_limit` must be from a minute to a year"
        );
        for argument in &sbatch_args {
            let option =
                if argument.starts_with("--") { argument.split('=').next() } else { argument.get(..2) };
            for (spellings, instead) in REFUSED_OPTIONS {
                ensure!(
                    !spellings.contains(&option.unwrap_or_default()),
                    "`sbatch_args` may not have {argument}: {instead}"
                );
            }
        }
        let log_dir = log_dir
            .or_else(|| Some(dirs::state_dir()?.join("gangway/slurm")))
            .context("it needs `log_dir`")?;
        Ok(Config { minutes: time_limit.as_secs() / 60, sbatch_args, log_dir: std::path::absolute(log_dir)? })
    }
}

pub struct Slurm {
    bootstrap: Bootstrap,
    /// What the names of this pool's jobs have before those of their executors.
    prefix: String,
    arguments: Vec<String>,
    log_dir: PathBuf,
}

impl Slurm {
    pub fn new(config: Config, mut bootstrap: Bootstrap, cluster: &str, pool: &PoolSettings) -> Self {
        let whole = Duration::from_secs(60 * config.minutes);
        let drain = (whole / DRAINING_PART).max(SHORTEST_DRAIN);
        // First, so that the pool's own `executor_args` can replace them.
        let timing = [("leave-after", whole - drain - MARGIN), ("drain-grace", drain)];
        bootstrap.flags.splice(..0, timing.map(|(flag, time)| format!("--{flag}={}s", time.as_secs())));
        let capacity = &pool.capacity;
        let mut arguments = Vec::from(["--nodes=1", "--ntasks=1", "--no-requeue"].map(String::from));
        arguments
            .extend([format!("--cpus-per-task={}", capacity.vcores), format!("--time={}", config.minutes)]);
        arguments
            .extend((capacity.memory > 0).then(|| format!("--mem={}M", capacity.memory.div_ceil(1 << 20))));
        arguments.extend((capacity.of(GPU) > 0).then(|| format!("--gres=gpu:{}", capacity.of(GPU))));
        arguments.extend(config.sbatch_args);
        Slurm {
            bootstrap,
            prefix: format!("gangway.{cluster}.{}.", pool.name),
            arguments,
            log_dir: config.log_dir,
        }
    }

    fn log(&self, name: &str) -> PathBuf {
        self.log_dir.join(format!("{}{name}.log", self.prefix))
    }
}

fn client(program: &str) -> Command {
    let mut command = child(program);
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if OPTION_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && !KEPT_VARIABLES.contains(&&*name)
        {
            command.env_remove(name);
        }
    }
    // All three commands must speak to one cluster.
    command.envs(std::env::var_os("SBATCH_CLUSTERS").map(|clusters| ("SLURM_CLUSTERS", clusters)));
    command
}

#[tonic::async_trait]
impl Provider for Slurm {
    async fn start(&self, Launch { name, .. }: &Launch) -> anyhow::Result<()> {
        std::fs::create_dir_all(&self.log_dir)
            .with_context(|| format!("cannot make {}", self.log_dir.display()))?;
        // Made here, since its absence is how a job that has been stopped is known.
        std::fs::write(self.log(name), "")?;
        let mut sbatch = client("sbatch");
        sbatch
            .args(&self.arguments)
            .arg(format!("--job-name={}{name}", self.prefix))
            .arg("--output")
            .arg(self.log(name).to_string_lossy().replace('%', "%%"));
        output(sbatch, self.bootstrap.script(Some(name)).as_bytes()).await.map(drop)
    }

    async fn stop(&self, Launch { name, .. }: &Launch) -> anyhow::Result<()> {
        let mut scancel = client("scancel");
        scancel.arg(format!("--name={}{name}", self.prefix));
        output(scancel, b"").await?;
        _ = std::fs::remove_file(self.log(name));
        Ok(())
    }

    async fn list(&self) -> anyhow::Result<BTreeMap<String, Progress>> {
        let mut squeue = client("squeue");
        // Without `--all` it leaves out hidden partitions.
        squeue.args(["--me", "--all", "--noheader", "--states=all", "--format=%j|%i|%T|%r"]);
        let mut found = BTreeMap::new();
        for line in output(squeue, b"").await?.lines().filter_map(|line| line.strip_prefix(&self.prefix)) {
            let [name, job, state, reason] = line.splitn(4, '|').collect::<Vec<_>>()[..] else { continue };
            let progress = match state {
                // In a federation, the copy on a cluster other than the one that has started it.
                "REVOKED" => continue,
                "RUNNING" | "CONFIGURING" => Progress::Underway(None),
                _ if !ENDED.contains(&state) => {
                    Progress::Underway(Some(format!("Slurm job {job} is {}: {reason}", state.to_lowercase())))
                }
                // Slurm goes on listing it for some minutes after it has been stopped here.
                _ => match std::fs::read(self.log(name)) {
                    Ok(log) => Progress::Ended(format!("Slurm job {job} is {state}{}", last_words(&log))),
                    Err(_) => continue,
                },
            };
            found.insert(name.to_owned(), progress);
        }
        Ok(found)
    }
}
