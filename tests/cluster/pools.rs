use serde_json::Value;

use crate::harness::{Cluster, Process, Ran, gate, process_state, sorted, until};
use crate::offers::{NVIDIA_SMI, path, stand_in};

/// Its executors are given back before it goes, since they would outlive their scheduler.
struct Pooled(Cluster);

impl Pooled {
    fn new(fields: &str) -> Pooled {
        let mut cluster = Cluster::none();
        cluster.write("pools.toml", format!("\u{feff}[[pool]]\r\nname = 'p'\r\nbacklog_timeout = '100ms'\r\nidle_timeout = '500ms'\r\n{fields}"));
        cluster.scheduler_flags = vec!["--config=pools.toml".into()];
        cluster.start_scheduler();
        Pooled(cluster)
    }

    /// With stand-ins for some programs.
    fn among(programs: &[(&str, &str)], fields: &str) -> Pooled {
        let mut cluster = Cluster::none();
        programs.iter().for_each(|(program, script)| stand_in(&cluster, program, script));
        cluster.write("pools.toml", format!("[[pool]]\nname = 'p'\nbacklog_timeout = '100ms'\n{fields}"));
        let mut command = cluster.scheduler_command();
        command.arg("--config=pools.toml").env("PATH", path(&cluster));
        cluster.scheduler = Some(Process::start(command.stderr(cluster.log("scheduler"))));
        until("the scheduler answers", || cluster.gangway(&["executors"]).code == Some(0));
        Pooled(cluster)
    }

    fn pool(&self) -> Value {
        self.0.json(&["pools"])[0].clone()
    }

    #[track_caller]
    fn until_size(&self, size: u32) {
        let counts = || ["num_executors", "launching", "stopping"].map(|field| self.pool()[field].clone());
        until(&format!("the pool has {size} executors"), || counts() == [size, 0, 0]);
    }

    fn processes(&self) -> Vec<String> {
        let pid = |name: &String| {
            self.0.read(&format!("state/pools/p/{name}/process")).split(' ').next().unwrap().to_owned()
        };
        self.0.names("state/pools/p").iter().map(pid).collect()
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        self.0.scheduler = None;
        for pid in self.processes().iter().filter(|pid| process_state(pid).is_some()) {
            pid.parse()
                .ok()
                .and_then(rustix::process::Pid::from_raw)
                .map(|pid| rustix::process::kill_process_group(pid, rustix::process::Signal::KILL));
        }
    }
}

#[test]
fn a_pool_grows_from_zero_to_its_maximum_and_a_restart_finds_its_executors_again() {
    let mut pooled = Pooled::new(
        "provider = 'local'\nmax_executors = 4\nlabels = {zone = 'a'}\ntaints = ['spot:NoSchedule']",
    );
    let barred = pooled.0.submit_script("", "true");
    assert!(
        pooled.0.gangway(&["why", &barred]).ok().contains("pool p cannot run it: the taint spot:NoSchedule")
    );
    let job = pooled.0.submit_script(
        "-n 100 --toleration spot --node-selector zone=a",
        &format!("echo >> runs; {}", gate("go")),
    );
    pooled.0.until_lines("runs", 4);
    let processes = pooled.processes();
    pooled.0.gangway(&["restart", "--all"]).ok();
    pooled.0.start_scheduler();
    until("they are all back", || pooled.0.json(&["status", &job])["num_executors"] == 4);
    assert_eq!((pooled.processes(), &pooled.pool()["num_executors"]), (processes.clone(), &4.into()));
    pooled.0.write("go", "");
    pooled.0.wait(&job);
    pooled.until_size(0);
    assert!(processes.iter().all(|pid| process_state(pid).is_none()) && pooled.processes().is_empty());
    assert_eq!(pooled.0.lines("runs").len(), 100);
}

#[test]
fn a_gang_beyond_the_maximum_is_impossible_and_the_next_one_runs() {
    let pooled = Pooled::new("provider = 'local'\nmax_executors = 2\nvcores = 2");
    let wide = pooled.0.submit_script("-n 6 --gang", "true");
    assert_eq!(pooled.0.run_script("-n 4 --gang", "echo $LOCAL_WORLD_SIZE").ok(), "2\n".repeat(4));
    pooled.until_size(0);
    pooled.0.until_waiting(&wide, "impossible");
}

#[test]
fn scaling_down_in_the_middle_of_a_shuffle_recomputes_nothing() {
    let pooled = Pooled::new("provider = 'local'\nmax_executors = 3");
    let job = pooled.0.submit(&format!(
        "stages: [{{name: map, gang: true, tasks: 3, run: 'echo >> runs; seq 1000000'}},
         {{name: reduce, from: map, run: 'echo >> runs; {}; wc -l'}}]",
        gate("go")
    ));
    pooled.0.until_lines("runs", 4);
    pooled.until_size(1);
    pooled.0.write("go", "");
    assert_eq!(
        (pooled.0.gangway(&["output", &job]).ok(), pooled.0.lines("runs").len()),
        ("3000000\n".into(), 4)
    );
    pooled.until_size(0);
}

#[test]
fn commands_get_a_host_and_a_script_and_a_launch_that_fails_shows_in_why() {
    let pooled = Pooled::new(
        r#"provider = 'command'
hosts = ['one', 'two']
work_dir = 'scratch'
start = 'test -e mended || { echo no route >&2; exit 3; }; echo id-$GANGWAY_HOST; exec sh'
stop = 'echo $GANGWAY_HOST $(cat) >> stopped'"#,
    );
    let job = pooled.0.submit_script("-n 2 --gang", "echo $GANGWAY_EXECUTOR");
    until("why says so", || {
        pooled.0.gangway(&["why", &job]).ok().contains("it ended with exit status: 3: no route")
    });
    pooled.0.until_waiting(&job, "growing");
    pooled.0.write("mended", "");
    assert_eq!(
        pooled.0.gangway(&["output", &job]).ok().lines().filter(|name| name.starts_with("p-1-")).count(),
        2
    );
    pooled.until_size(0);
    assert!(pooled.pool()["error"].is_null() && pooled.0.names("scratch").is_empty());
    let stopped = pooled.0.read("stopped");
    assert_eq!(
        sorted(&stopped).into_iter().filter(|line| line.contains("id-")).collect::<Vec<_>>(),
        ["one id-one", "two id-two"]
    );
}

#[test]
fn a_stop_is_run_until_it_succeeds_also_after_a_failed_start_and_in_a_file_with_crlf() {
    let pooled = Pooled::new(
        "provider = 'command'\r\nmax_executors = 1\r\nstart = 'exit 1'\r\nstop = '''\r\necho $GANGWAY_EXECUTOR >> stops\r\nexit 1\r\n'''",
    );
    pooled.0.submit_script("", "true");
    pooled.0.until_lines("stops", 2);
    assert!(pooled.0.read("stops").starts_with("p-1-1\np-1-1\n"));
    assert!(pooled.0.gangway(&["why", "1"]).ok().contains("executor p-1-1 cannot be stopped"));
}

#[test]
fn the_launches_of_a_pool_that_was_taken_out_are_stopped_once_it_is_back() {
    let mut pooled = Pooled::new(
        "provider = 'command'\nmin_executors = 1\nmax_executors = 1\nstart = 'exec sh'\nwork_dir = '.'\nstop = 'echo $GANGWAY_EXECUTOR >> stops'",
    );
    pooled.until_size(1);
    let config = pooled.0.read("pools.toml");
    pooled.0.write("pools.toml", "");
    pooled.0.start_scheduler();
    until("it says so", || pooled.0.read("scheduler.log").contains("put the pool back"));
    pooled.0.write("pools.toml", config.replace("executors = 1", "executors = 0"));
    pooled.0.start_scheduler();
    pooled.until_size(0);
    assert_eq!(pooled.0.read("stops"), "p-1-1\n");
}

#[test]
fn executors_are_replaced_when_their_pool_has_changed() {
    let mut pooled = Pooled::new("provider = 'local'\nmin_executors = 1\nmax_executors = 1\nvcores = 1");
    let job = pooled.0.submit_script("", &format!("echo >> runs; {}", gate("go")));
    pooled.0.until_lines("runs", 1);
    pooled.0.write("pools.toml", pooled.0.read("pools.toml").replace("vcores = 1", "vcores = 4"));
    pooled.0.start_scheduler();
    let wide = pooled.0.submit_script("--vcores 4", "true");
    pooled.0.write("go", "");
    [job, wide].iter().for_each(|job| pooled.0.wait(job));
    assert_eq!(pooled.0.lines("runs").len(), 1);
}

#[test]
fn local_executors_have_gpus_of_their_own_and_can_be_drained() {
    let pooled = Pooled::new("provider = 'local'\nmax_executors = 2\nresources = {gpu = 2}");
    let script = format!("echo $CUDA_VISIBLE_DEVICES >> gpus; {}", gate("go"));
    pooled.0.submit_script("-n 2 --resource gpu=2", &script);
    pooled.0.until_lines("gpus", 2);
    assert_eq!(sorted(&pooled.0.read("gpus")), ["0,1", "2,3"]);
    let mut drain = pooled.0.background(&["drain", "p-1-1", "--wait"], "drain");
    until("it drains", || pooled.0.executor("p-1-1")["state"] == "draining");
    pooled.0.write("go", "");
    assert_eq!(drain.exit_code(), Some(0));
}

#[test]
fn local_executors_share_out_the_slices_of_one_gpu() {
    let fields = "provider = 'local'\nmax_executors = 3\nresources = {gpu = 1}";
    let pooled = Pooled::among(&[("nvidia-smi", NVIDIA_SMI)], fields);
    let seen = pooled.0.run_script("-n 3 --gang --gpus 1", "echo $CUDA_VISIBLE_DEVICES").ok();
    assert_eq!(sorted(&seen), ["MIG-s0", "MIG-s1", "MIG-s2"]);
}

#[test]
fn local_executors_keep_their_tasks_when_the_credentials_are_replaced() {
    let mut pooled = Pooled::new("provider = 'local'\nmax_executors = 1");
    let job = pooled.0.submit_script("--rerun false", &format!("echo >> runs; {}", gate("go")));
    pooled.0.until_lines("runs", 1);
    pooled.0.scheduler = None;
    for file in ["state/executor.access", "state/ca.key"] {
        std::fs::remove_file(pooled.0.path(file)).unwrap();
    }
    pooled.0.start_scheduler();
    pooled.0.write("go", "");
    pooled.0.wait(&job);
}

#[test]
fn a_job_that_waits_in_a_hidden_slurm_partition_is_kept_and_asked_after_less_and_less() {
    let sbatch = r#"for word; do case $word in --job-name=*) echo "${word#*=}" >> jobs ;; esac; done"#;
    let squeue = r#"date +%s >> asked
        case "$*" in *--all*) [ ! -e jobs ] || sed 's/$/|7|REQUEUE_HOLD|Priority/' jobs ;; esac"#;
    let programs = [("sbatch", sbatch), ("squeue", squeue), ("scancel", "echo >> cancelled")];
    let pooled = Pooled::among(&programs, "provider = 'slurm'\nmax_executors = 1\ntime_limit = '1h'");
    let job = pooled.0.submit_script("", "true");
    pooled.0.until_lines("asked", 3);
    assert_eq!((pooled.0.lines("jobs").len(), pooled.0.lines("cancelled").len()), (1, 0));
    assert!(pooled.0.gangway(&["why", &job]).ok().contains("Slurm job 7 is requeue_hold: Priority"));
    let asked: Vec<u64> = pooled.0.lines("asked").iter().map(|time| time.parse().unwrap()).collect();
    assert!(asked[1] - asked[0] >= 2 && asked[2] - asked[1] >= 5, "{asked:?}");
}

#[test]
fn a_launch_that_never_reports_is_ended_and_made_again() {
    let pooled = Pooled::new(
        "provider = 'command'\nmax_executors = 1\nlaunch_timeout = '300ms'\nstart = 'echo $$ >> launches; exec sleep 1000'",
    );
    let job = pooled.0.submit_script("", "true");
    pooled.0.until_lines("launches", 2);
    assert_eq!(process_state(&pooled.0.lines("launches")[0]), None);
    assert!(pooled.0.gangway(&["why", &job]).ok().contains("it did not register within 300ms"));
}

#[test]
fn a_bad_config_file_is_refused_with_its_cause() {
    let mut cluster = Cluster::none();
    cluster.scheduler_flags = vec!["--config=c.toml".into()];
    for (fields, cause) in [
        ("provider = 'local'", "pool `p`: it needs `max_executors`"),
        ("provider = 'local'\nmax_executor = 1", "unknown field `max_executor`"),
        ("provider = 'k8s'\nmax_executors = 1", "and not `k8s`"),
        ("provider = 'local'\nmax_executors = 1\nmin_executors = 2", "may not be above"),
        (
            "provider = 'local'\nmax_executors = 1\nidle_timeout = '60'",
            "`idle_timeout`: `60` is not a duration",
        ),
        ("provider = 'local'\nmax_executors = 1\ntaints = ['a=b']", "has no effect"),
        ("provider = 'local'\nmax_executors = 1\nimage = 'x'", "only for the provider `kubernetes`"),
        (
            "provider = 'local'\nmax_executors = 1\nexecutor_uri = 'http://host/x.tar'",
            "needs `executor_sha256`",
        ),
        ("provider = 'slurm'\nmax_executors = 1", "it needs `time_limit`"),
        (
            "provider = 'slurm'\nmax_executors = 1\ntime_limit = '1h'\nsbatch_args = ['--array=1-9']",
            "may not have --array=1-9",
        ),
        (
            "provider = 'kubernetes'\nmax_executors = 1\nimage = 'x'\npod_overrides.spec.nodeselector.a = 'b'",
            "unknown field spec.nodeselector",
        ),
    ] {
        cluster.write("c.toml", format!("[[pool]]\nname = 'p'\n{fields}"));
        Ran::of(&mut cluster.scheduler_command()).fails_with(cause);
    }
}

#[test]
fn a_full_pool_that_holds_output_is_replaced_when_its_labels_change() {
    for size in [1, 3] {
        let mut pooled = Pooled::new(&format!("provider = 'local'\nmax_executors = {size}"));
        let cluster = &mut pooled.0;
        let job = cluster.submit(&format!(
            "stages:
             - {{name: a, tasks: {size}, run: 'echo >> made; until [ $(wc -l < made) -ge {size} ]; do sleep 0.05; done; echo x'}}
             - {{name: hold, after: a, tasks: {size}, run: 'echo >> held; {}'}}
             - {{name: b, from: a, after: hold, node_selector: {{new: one}}, run: wc -l}}",
            gate("go")
        ));
        cluster.until_lines("held", size);
        cluster.write("pools.toml", cluster.read("pools.toml") + "\nlabels = {new = 'one'}");
        cluster.start_scheduler();
        cluster.write("go", "");
        cluster.wait(&job);
        assert_eq!(cluster.gangway(&["output", &job]).ok(), format!("{size}\n"));
        // With a peer to take it, nothing is made again.
        assert_eq!(cluster.lines("made").len(), size.max(2));
        pooled.until_size(0);
    }
}
