//! The `command` provider, which runs the user's own commands, and `local`, which is its simplest case.
//!
//! A command outlives the scheduler, so all that is known about it is kept in a folder for each launch.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use gangway_common::GPU;
use gangway_lifecycle::PoolSettings;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;

use super::process::{child, last_words, output};
use super::{Bootstrap, Launch, Pauses, Program, Progress, Provider};
use crate::postgres::Receipts;
use crate::state_dir::EXECUTOR_ACCESS;

/// How long a start command that is still at work gets to finish, so that `stop` finds all that it makes.
const LONGEST_START: Duration = Duration::from_secs(60);
const KILL_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Config {
    pub start: String,
    pub stop: Option<String>,
    pub hosts: Vec<String>,
}

pub struct Commands {
    config: Config,
    bootstrap: Bootstrap,
    folder: PathBuf,
    local: Option<Local>,
    cluster: String,
    patience: Duration,
    /// With standbys, and a `stop` to read them.
    receipts: Option<Receipts>,
    /// How much of what each launch has printed is in `receipts`.
    shared_bytes: Mutex<BTreeMap<String, u64>>,
}

/// For `local`, the start command is the executor itself.
struct Local {
    /// How many of this host's each executor takes.
    gpus: u32,
    access_file: PathBuf,
}

impl Commands {
    pub fn new(
        config: Config,
        bootstrap: Bootstrap,
        cluster: &str,
        pool: &PoolSettings,
        state_dir: &Path,
        receipts: Option<Receipts>,
    ) -> Self {
        let patience =
            if config.stop.is_some() { LONGEST_START.min(pool.launch_timeout) } else { Duration::ZERO };
        let folder = state_dir.join("pools").join(&pool.name);
        let (receipts, shared_bytes) = (receipts.filter(|_| config.stop.is_some()), Mutex::default());
        Commands {
            config,
            bootstrap,
            folder,
            local: None,
            cluster: cluster.into(),
            patience,
            receipts,
            shared_bytes,
        }
    }

    pub fn local(mut bootstrap: Bootstrap, cluster: &str, pool: &PoolSettings, state_dir: &Path) -> Self {
        if matches!(bootstrap.program, Program::Installed) {
            bootstrap.program = Program::Sibling;
        }
        let config = Config { start: "exec sh".into(), stop: None, hosts: Vec::new() };
        Commands {
            local: Some(Local { gpus: pool.capacity.of(GPU), access_file: state_dir.join(EXECUTOR_ACCESS) }),
            ..Commands::new(config, bootstrap, cluster, pool, state_dir, None)
        }
    }

    fn command(&self, script: &str, launch: &Launch) -> Command {
        let mut command = child("sh");
        command
            .args(["-c", script])
            .env("GANGWAY_EXECUTOR", &launch.name)
            .env("GANGWAY_CLUSTER", &self.cluster);
        let host = fs::read_to_string(self.file(&launch.name, "host")).ok();
        command.envs(
            host.as_ref().or(self.config.hosts.get(launch.slot as usize)).map(|host| ("GANGWAY_HOST", host)),
        );
        command
    }

    fn file(&self, name: &str, file: &str) -> PathBuf {
        self.folder.join(name).join(file)
    }

    /// The start command, while it runs.
    fn process(&self, name: &str) -> Option<Pid> {
        let recorded = fs::read_to_string(self.file(name, "process")).ok()?;
        let pid = Pid::from_raw(recorded.split(' ').next()?.parse().ok()?)?;
        (identify(pid)? == recorded).then_some(pid)
    }

    /// Lets another scheduler stop the launch.
    async fn share_receipt(&self, name: &str) -> anyhow::Result<()> {
        let Some(receipts) = &self.receipts else { return Ok(()) };
        let file = self.file(name, "stdout");
        let bytes = file.metadata().map_or(0, |file| file.len());
        if bytes > self.shared_bytes.lock().get(name).copied().unwrap_or(0) {
            receipts.keep(name, &fs::read(file)?).await?;
            self.shared_bytes.lock().insert(name.into(), bytes);
        }
        Ok(())
    }

    async fn until_ended(&self, name: &str, patience: Duration) -> Option<Pid> {
        let deadline = tokio::time::Instant::now() + patience;
        while self.process(name).is_some() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.process(name)
    }
}

/// Tells a running process from any other that has had, or will have, its id.
fn identify(pid: Pid) -> Option<String> {
    let stat = procfs::process::Process::new(pid.as_raw_pid()).and_then(|process| process.stat()).ok()?;
    let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
    (stat.state != 'Z').then(|| format!("{pid} {} {boot}", stat.starttime))
}

#[tonic::async_trait]
impl Provider for Commands {
    async fn start(&self, launch: &Launch) -> anyhow::Result<()> {
        let (name, folder) = (&launch.name, self.folder.join(&launch.name));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        if let Some(host) = self.config.hosts.get(launch.slot as usize) {
            fs::write(folder.join("host"), host)?;
        }
        let mut bootstrap = self.bootstrap.clone();
        if let Some(local) = &self.local {
            bootstrap.flags.push(format!("--skip-gpus={}", launch.slot.saturating_mul(local.gpus)));
            bootstrap.work_dir.get_or_insert_with(|| folder.to_string_lossy().into_owned());
        }
        let mut script = tempfile::tempfile_in(&folder)?;
        let access_file = self.local.as_ref().map(|local| &*local.access_file);
        script.write_all(bootstrap.script_for(Some(name), access_file).as_bytes())?;
        script.rewind()?;
        let mut command = self.command(&self.config.start, launch);
        command
            .stdin(script)
            .stdout(File::create(folder.join("stdout"))?)
            .stderr(File::create(folder.join("log"))?);
        let mut process = command.process_group(0).spawn().context("cannot run sh")?;
        let pid = process.id().and_then(|id| Pid::from_raw(id as i32));
        fs::write(folder.join("process"), pid.and_then(identify).unwrap_or_default())?;
        tokio::spawn(async move {
            if let Some(status) = process.wait().await.ok().filter(|status| !status.success()) {
                _ = fs::write(folder.join("failure"), status.to_string());
            }
        });
        Ok(())
    }

    async fn stop(&self, launch: &Launch) -> anyhow::Result<()> {
        let name = &launch.name;
        for (patience, signal) in [(self.patience, Signal::TERM), (KILL_GRACE, Signal::KILL)] {
            self.until_ended(name, patience).await.map(|pid| kill_process_group(pid, signal));
        }
        if let Some(stop) = &self.config.stop {
            let said = match (fs::read(self.file(name, "stdout")), &self.receipts) {
                (Err(_), Some(receipts)) => receipts.find(name).await?,
                (said, _) => said.unwrap_or_default(),
            };
            output(self.command(stop, launch), &said).await?;
        }
        let folder = self.folder.join(name);
        _ = tokio::task::spawn_blocking(|| fs::remove_dir_all(folder)).await;
        if let Some(receipts) = &self.receipts {
            receipts.remove(name).await?;
            self.shared_bytes.lock().remove(name);
        }
        Ok(())
    }

    fn pauses(&self) -> Pauses {
        // Receipts are shared as launches are listed, and an executor can register before `start` has printed.
        if self.receipts.is_some() {
            Pauses { idle: Pauses::LOCAL.first, ..Pauses::LOCAL }
        } else {
            Pauses::LOCAL
        }
    }

    async fn list(&self) -> anyhow::Result<BTreeMap<String, Progress>> {
        let names: Vec<_> = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        for name in &names {
            self.share_receipt(name).await?;
        }
        let progress = |name: &str| {
            let words = || last_words(&fs::read(self.file(name, "log")).unwrap_or_default());
            match fs::read_to_string(self.file(name, "failure")) {
                Ok(status) => Progress::Ended(format!("it ended with {status}{}", words())),
                Err(_) if self.local.is_some() && self.process(name).is_none() => {
                    Progress::Ended(format!("it ended{}", words()))
                }
                Err(_) => Progress::Underway(None),
            }
        };
        Ok(names.into_iter().map(|name| (name.clone(), progress(&name))).collect())
    }
}
