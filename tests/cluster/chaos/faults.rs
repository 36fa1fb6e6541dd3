//! A cluster of three executors, and what can go wrong with it.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;

use crate::harness::{Cluster, Process, until};
use crate::offers::stand_in;
use crate::shutdown::{generations, send};

pub const EXECUTORS: usize = 3;

#[derive(Debug)]
pub enum Fault {
    Restart { signal: Signal, away: Duration, executor_timeout: &'static str, threshold: &'static str },
    Harm { executor: usize, harm: Harm, mended_after: Option<Duration> },
}

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    Signal(Signal, Reach),
    /// A restart with tasks running, by SIGUSR2.
    Reload,
    Drain,
    Taint(&'static str),
    LoseProgram,
    BreakProgram,
    DamageShuffle(Damage),
    CleanCache,
}

#[derive(Clone, Copy, Debug)]
pub enum Reach {
    Alone,
    TreeDownward,
    TreeUpward,
}

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    Zero,
    Truncate,
    Delete,
}

impl Fault {
    pub fn random(rng: &mut ChaCha8Rng) -> Fault {
        // The longest outlasts a short executor timeout.
        let time = Duration::from_millis(*[0, 0, 300, 2500].choose(rng).unwrap());
        let signal = *[Signal::KILL, Signal::TERM, Signal::STOP].choose(rng).unwrap();
        let harm = match rng.random_range(0..20) {
            0..3 => {
                return Fault::Restart {
                    signal: if signal == Signal::TERM { signal } else { Signal::KILL },
                    away: time,
                    executor_timeout: ["2s", "3s", "6s"].choose(rng).unwrap(),
                    threshold: ["0s", "200ms", "5s"].choose(rng).unwrap(),
                };
            }
            3..9 => Harm::Signal(
                signal,
                *[Reach::Alone, Reach::TreeDownward, Reach::TreeUpward].choose(rng).unwrap(),
            ),
            9 => Harm::Drain,
            10 => Harm::Taint(["NoSchedule", "NoExecute"].choose(rng).unwrap()),
            11 => Harm::LoseProgram,
            12 => Harm::BreakProgram,
            13 => Harm::CleanCache,
            14..18 => Harm::Reload,
            _ => Harm::DamageShuffle(*[Damage::Zero, Damage::Truncate, Damage::Delete].choose(rng).unwrap()),
        };
        let mended_after = rng.random_ratio(2, 3).then_some(time);
        Fault::Harm { executor: rng.random_range(0..EXECUTORS), harm, mended_after }
    }
}

struct Host {
    name: String,
    /// Whether its executor is yet to be started, or has been told to end.
    is_down: bool,
    frozen: Vec<i32>,
    is_harmed: bool,
    /// It may then be set aside for a while after it is mended.
    was_broken: bool,
}

impl Host {
    fn thaw(&mut self) {
        send(&std::mem::take(&mut self.frozen), Signal::CONT);
    }
}

/// A frozen keeper would outlive the test.
impl Drop for Host {
    fn drop(&mut self) {
        self.thaw();
    }
}

pub struct Site {
    hosts: [Host; EXECUTORS],
    pub cluster: Cluster,
    /// How tasks may have failed. These jobs have no `retries`, so that any other failure shows.
    excuses: Vec<&'static str>,
}

impl Site {
    pub fn new() -> Site {
        let cluster = Cluster::new(&[], &["--executor-timeout=2s", "--starvation-threshold=200ms"]);
        // Every task runs the program `step`, which on each host is a link to one of these.
        stand_in(&cluster, "sound", r#"exec bash -eo pipefail -c "$1""#);
        stand_in(&cluster, "broken", "echo half a record; exit 97");
        let host = |number| Host {
            name: format!("e{number}"),
            is_down: true,
            frozen: Vec::new(),
            is_harmed: false,
            was_broken: false,
        };
        let mut site = Site { hosts: std::array::from_fn(host), cluster, excuses: Vec::new() };
        (0..EXECUTORS).for_each(|executor| site.mend(executor));
        site
    }

    pub fn suffer(&mut self, fault: Fault) {
        match fault {
            Fault::Restart { signal, away, executor_timeout, threshold } => {
                let scheduler = self.cluster.scheduler.as_mut().unwrap();
                scheduler.signal(signal);
                scheduler.exit_code();
                std::thread::sleep(away);
                self.cluster.scheduler_flags = vec![
                    format!("--executor-timeout={executor_timeout}"),
                    format!("--starvation-threshold={threshold}"),
                ];
                self.cluster.start_scheduler();
            }
            Fault::Harm { executor, harm, mended_after } => {
                self.harm(executor, harm);
                // A task that cannot start costs nothing, as long as there is room for it elsewhere.
                let unfit = self.hosts.iter().filter(|host| host.is_harmed || host.was_broken).count();
                self.excuses.extend(
                    (unfit > 1 && self.hosts.iter().any(|host| host.was_broken))
                        .then_some("cannot run `step`"),
                );
                if let Some(time) = mended_after {
                    std::thread::sleep(time);
                    self.mend(executor);
                }
            }
        }
    }

    fn harm(&mut self, executor: usize, harm: Harm) {
        let (cluster, host) = (&self.cluster, &mut self.hosts[executor]);
        let name = &host.name.clone();
        host.is_harmed = true;
        match harm {
            Harm::Signal(signal, reach) => {
                host.thaw();
                let mut pids = generations(cluster.executors[name].0.id()).concat();
                match reach {
                    Reach::Alone => pids.truncate(1),
                    Reach::TreeDownward => {}
                    Reach::TreeUpward => pids.reverse(),
                }
                send(&pids, signal);
                if signal == Signal::STOP {
                    host.frozen = pids;
                } else {
                    host.is_down = true;
                }
            }
            Harm::Reload => send(&[cluster.executors[name].0.id() as i32], Signal::USR2),
            // These two are refused for an executor that has gone.
            Harm::Drain => _ = cluster.gangway(&["drain", name]),
            Harm::Taint(effect) => _ = cluster.gangway(&["taint", name, &format!("chaos:{effect}")]),
            Harm::LoseProgram => {
                install(cluster, name, "missing");
                host.was_broken = true;
            }
            Harm::BreakProgram => {
                install(cluster, name, "broken");
                host.was_broken = true;
                self.excuses.push("code 97");
            }
            Harm::DamageShuffle(damage) => {
                // Any of them may have gone by now.
                let files = files_soon_in(&cluster.path(name).join("gangway-exchange"));
                files.iter().for_each(|file| _ = damage.strike(file));
            }
            Harm::CleanCache => {
                let files = files_soon_in(&cluster.path(name).join("gangway-cache"));
                files.iter().step_by(2).for_each(|file| _ = fs::remove_file(file));
            }
        }
    }

    pub fn mend(&mut self, executor: usize) {
        let (cluster, host) = (&mut self.cluster, &mut self.hosts[executor]);
        let name = &host.name.clone();
        host.thaw();
        host.is_harmed = false;
        install(cluster, name, "sound");
        if std::mem::take(&mut host.is_down) {
            cluster.executors.remove(name);
            let connections = || cluster.read(&format!("{name}.log")).matches("connected to").count();
            let (before, mut command) = (connections(), cluster.executor_command(name, name));
            let path = format!(
                "{}:{}",
                cluster.path(&format!("{name}-bin")).display(),
                std::env::var("PATH").unwrap()
            );
            command.args(["--vcores=2", "--drain-grace=1s"]).env("PATH", path).stderr(cluster.log(name));
            let process = Process::start(&mut command);
            until("the executor registers", || connections() > before);
            cluster.executors.insert(name.clone(), process);
        }
        until(&format!("{name} may have work again"), || {
            let listed = cluster.executor(name);
            let undo = |arguments: &[&str]| cluster.gangway(arguments).code == Some(0);
            undo(&["drain", "--undo", name])
                && (listed["taints"].as_array().is_some_and(Vec::is_empty)
                    || undo(&["taint", name, "chaos-"]))
        });
    }

    pub fn mend_programs(&self) {
        self.hosts.iter().for_each(|host| install(&self.cluster, &host.name, "sound"));
    }

    pub fn explains(&self, failure: &str) -> bool {
        self.excuses.iter().any(|excuse| failure.contains(excuse))
    }

    /// For when every job has succeeded.
    pub fn check_at_rest(&mut self) {
        (0..EXECUTORS).for_each(|executor| self.mend(executor));
        let cluster = &self.cluster;
        for Host { name, .. } in &self.hosts {
            until(&format!("{name} holds nothing"), || {
                let folders =
                    ["gangway-exchange", "gangway-tasks"].map(|folder| cluster.path(name).join(folder));
                cluster.executor(name)["used_vcores"] == 0
                    && folders.iter().all(|folder| files_in(folder).is_empty())
            });
        }
        for name in self.hosts.iter().map(|host| &*host.name).chain(["scheduler"]) {
            assert!(!cluster.read(&format!("{name}.log")).contains("panicked"), "{name} has panicked");
        }
    }
}

/// In one step, so that no task finds the program gone meanwhile.
fn install(cluster: &Cluster, host: &str, program: &str) {
    let folder = cluster.path(&format!("{host}-bin"));
    fs::create_dir_all(&folder).unwrap();
    symlink(cluster.path("bin").join(program), folder.join("next")).unwrap();
    fs::rename(folder.join("next"), folder.join("step")).unwrap();
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Gives the jobs a moment to make some.
fn files_soon_in(folder: &Path) -> Vec<PathBuf> {
    let look = |_| {
        std::thread::sleep(Duration::from_millis(20));
        files_in(folder)
    };
    (0..50).map(look).find(|files| !files.is_empty()).unwrap_or_default()
}

impl Damage {
    fn strike(self, path: &Path) -> std::io::Result<()> {
        let file = File::options().write(true).open(path)?;
        let half = file.metadata()?.len() / 2;
        match self {
            Damage::Zero => file.write_all_at(&vec![0; half.min(8192) as usize], half),
            Damage::Truncate => file.set_len(half),
            Damage::Delete => fs::remove_file(path),
        }
    }
}
