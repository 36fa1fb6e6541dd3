//! A scheduler and executors as child processes, and `gangway` commands against them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use gangway_client::Access;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const GANGWAY: &str = env!("CARGO_BIN_EXE_gangway");
pub const SCHEDULER: &str = env!("CARGO_BIN_EXE_gangway-scheduler");
pub const EXECUTOR: &str = env!("CARGO_BIN_EXE_gangway-executor");

/// Only a broken test ever waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(15));
    }
}

/// Shell text that waits for a file in the job's folder.
pub fn gate(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.03; done")
}

/// A process that is killed when the test ends.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Process {
        Process(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        until("the process exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }

    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The state letter of a process that has not exited.
pub fn process_state(pid: &str) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim())).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|&state| state != 'Z')
}

pub struct Ran {
    pub code: Option<i32>,
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: status.code(), stdout: text(&stdout), stderr: text(&stderr), bytes: stdout }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) -> Ran {
        assert!(self.code.is_some_and(|code| code != 0), "it succeeded: {}", self.stdout);
        assert!(self.stderr.contains(cause), "expected {cause:?} in: {}", self.stderr);
        self
    }
}

pub struct Cluster {
    // Before `dir`, so that they are gone when it is removed.
    pub executors: BTreeMap<String, Process>,
    pub scheduler: Option<Process>,
    pub scheduler_flags: Vec<String>,
    store: Option<String>,
    listen: String,
    dir: TempDir,
}

impl Cluster {
    /// A folder to work in, with no cluster configured.
    pub fn none() -> Cluster {
        // An address of its own, so that no other test can take its port during a restart.
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let (process, next) = (std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let listen = format!("127.{}.{}.{}:0", 1 + process % 250, process / 250 % 250, 2 + next % 250);
        let dir = tempfile::tempdir().unwrap();
        Cluster {
            executors: BTreeMap::new(),
            scheduler: None,
            scheduler_flags: Vec::new(),
            store: None,
            listen,
            dir,
        }
    }

    /// Executors are named e1, e2, ...
    pub fn new(vcores: &[u32], scheduler_flags: &[&str]) -> Cluster {
        let mut cluster = Cluster::none();
        cluster.scheduler_flags = scheduler_flags.iter().map(|&flag| flag.to_owned()).collect();
        cluster.store = std::env::var("GANGWAY_TEST_STORE").ok().map(|server| Cluster::new_database(&server));
        cluster.start_scheduler();
        for (number, &vcores) in (1..).zip(vcores) {
            cluster.start_executor(&format!("e{number}"), vcores, &[]);
        }
        cluster
    }

    /// `tests/suites/test_postgres.py` runs these tests again on PostgreSQL.
    fn new_database(server: &str) -> String {
        let name = format!("test_{}", gangway_proto::access::random_id());
        Ran::of(Command::new("psql").args([
            &format!("{server}/postgres"),
            "-c",
            &format!("CREATE DATABASE {name}"),
        ]))
        .ok();
        format!("{server}/{name}")
    }

    pub fn scheduler_command(&self) -> Command {
        let mut command = self.command(SCHEDULER);
        command.args(["--state-dir", "state", "--listen", &self.listen]).args(&self.scheduler_flags);
        command.envs(self.store.as_ref().map(|url| ("GANGWAY_STORE", url)));
        command
    }

    /// Kills the one before, if there is one.
    pub fn start_scheduler(&mut self) {
        self.scheduler = None;
        self.scheduler = Some(Process::start(self.scheduler_command().stderr(self.log("scheduler"))));
        until("the scheduler answers", || self.gangway(&["executors"]).code == Some(0));
        self.listen = self.access("client").address;
    }

    pub fn executor_command(&self, name: &str, work_dir: &str) -> Command {
        let mut command = self.command(EXECUTOR);
        command.args(["--access", "state/executor.access", "--name", name, "--work-dir", work_dir]);
        command
    }

    /// Kills any of that name first.
    pub fn start_executor(&mut self, name: &str, vcores: u32, flags: &[&str]) {
        self.executors.remove(name);
        let connections = || self.read(&format!("{name}.log")).matches("connected to").count();
        let before = connections();
        let mut command = self.executor_command(name, name);
        command.args(["--vcores", &vcores.to_string()]).args(flags).stderr(self.log(name));
        let process = Process::start(&mut command);
        until("the executor registers", || connections() > before);
        self.executors.insert(name.to_owned(), process);
    }

    pub fn log(&self, name: &str) -> File {
        File::options().append(true).create(true).open(self.path(&format!("{name}.log"))).unwrap()
    }

    pub fn access(&self, role: &str) -> Access {
        Access::load(&self.path(&format!("state/{role}.access"))).unwrap()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path()).stdin(Stdio::null()).env("LC_ALL", "C");
        command
            .env("XDG_STATE_HOME", self.path("home"))
            .env_remove("GANGWAY_ACCESS")
            .env_remove("GANGWAY_LOG")
            .env_remove("CUDA_VISIBLE_DEVICES")
            .env("no_proxy", "*")
            .env(
                "PATH",
                format!(
                    "{}:{}",
                    Path::new(EXECUTOR).parent().unwrap().display(),
                    std::env::var("PATH").unwrap()
                ),
            )
            .env("XDG_CACHE_HOME", self.path("cache"));
        if self.scheduler.is_some() {
            command.env("GANGWAY_ACCESS", self.path("state/client.access"));
        }
        command
    }

    pub fn gangway(&self, args: &[&str]) -> Ran {
        Ran::of(self.command(GANGWAY).args(args))
    }

    /// Runs `gangway` in the background, with its stdout in the file `out`.
    pub fn background(&self, args: &[&str], out: &str) -> Process {
        let stdout = File::create(self.path(out)).unwrap();
        Process::start(self.command(GANGWAY).args(args).stdout(stdout).stderr(self.log(out)))
    }

    pub fn run(&self, job_file: &str) -> Ran {
        self.write("job.yaml", job_file);
        self.gangway(&["run", "job.yaml"])
    }

    /// Runs a job file with flags separated by spaces.
    pub fn run_with(&self, flags: &str, job_file: &str) -> Ran {
        self.write("job.yaml", job_file);
        self.gangway(&["run", "job.yaml"].into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>())
    }

    pub fn run_script(&self, flags: &str, script: &str) -> Ran {
        self.gangway(
            &["run"]
                .into_iter()
                .chain(flags.split_whitespace())
                .chain(["--", "bash", "-c", script])
                .collect::<Vec<_>>(),
        )
    }

    pub fn tasks(&self, job: &str) -> Vec<Value> {
        self.json(&["status", job, "--tasks"])["tasks"].as_array().unwrap().clone()
    }

    /// What a folder holds, in order.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn submit(&self, job_file: &str) -> String {
        self.write("job.yaml", job_file);
        self.gangway(&["submit", "job.yaml"]).ok().trim().to_owned()
    }

    /// Submits a bash script, with flags separated by spaces.
    pub fn submit_script(&self, flags: &str, script: &str) -> String {
        let args = ["submit"].into_iter().chain(flags.split_whitespace()).chain(["--", "bash", "-c", script]);
        self.gangway(&args.collect::<Vec<_>>()).ok().trim().to_owned()
    }

    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.gangway(&[args, &["--json"]].concat()).ok()).unwrap()
    }

    pub fn state(&self, job: &str) -> String {
        self.json(&["status", job])["state"].as_str().unwrap().to_owned()
    }

    pub fn executor(&self, name: &str) -> Value {
        let executors = self.json(&["executors"]);
        executors
            .as_array()
            .unwrap()
            .iter()
            .find(|executor| executor["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn until_waiting(&self, job: &str, reason: &str) {
        let has_reason = |wait: &Value| wait["reason"] == reason;
        until(&format!("job {job} waits as {reason}"), || {
            self.json(&["why", job])["waits"].as_array().unwrap().iter().any(has_reason)
        });
    }

    #[track_caller]
    pub fn until_lines(&self, name: &str, count: usize) {
        until(&format!("{name} has {count} lines"), || self.lines(name).len() >= count);
    }

    #[track_caller]
    pub fn wait(&self, job: &str) {
        until(&format!("job {job} finishes"), || !self.json(&["status", job])["finished_at"].is_null());
        self.gangway(&["wait", job]).ok();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(str::to_owned).collect()
    }

    /// How many files of data between stages the executors keep.
    pub fn exchange_files(&self) -> usize {
        let files = |name: &String| fs::read_dir(self.path(name).join("gangway-exchange")).unwrap().count();
        self.executors.keys().map(files).sum()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let paths =
                fs::read_dir(self.dir.path()).into_iter().flatten().flatten().map(|entry| entry.path());
            for log in paths.filter(|path| path.extension().is_some_and(|suffix| suffix == "log")) {
                eprintln!("--- {}\n{:.4000}", log.display(), fs::read_to_string(&log).unwrap_or_default());
            }
        }
    }
}

pub fn example(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name).to_str().unwrap().to_owned()
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
