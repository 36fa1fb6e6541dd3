use crate::harness::{Cluster, Process, Ran, gate, sorted, until};

const GPUS: &str = "echo \"[$CUDA_VISIBLE_DEVICES]\"";

#[test]
fn tasks_that_run_at_once_get_different_gpus_and_others_get_none() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("e1", 8, &["--resource", "gpu=2"]);
    let job = cluster.submit_script("-n 3 --gpus 1", &format!("{GPUS} >> seen; {}", gate("go")));
    cluster.until_lines("seen", 2);
    cluster.until_waiting(&job, "busy");
    assert_eq!(
        (sorted(&cluster.read("seen")), &cluster.executor("e1")["used_resources"]["gpu"]),
        (vec!["[0]", "[1]"], &2.into())
    );
    assert_eq!(cluster.run_script("", "echo ${CUDA_VISIBLE_DEVICES-unset}").ok(), "\n");
    cluster.write("go", "");
    cluster.wait(&job);
    assert_eq!(cluster.run_script("--gpus 2", GPUS).ok(), "[0,1]\n");
}

#[test]
fn a_gangs_members_on_one_executor_share_a_list_of_the_gpus_that_it_was_given() {
    let cluster = Cluster::new(&[], &[]);
    let start = |name: &str, visible: &str| {
        Process::start(
            cluster
                .executor_command(name, name)
                .arg("--vcores=8")
                .env("CUDA_VISIBLE_DEVICES", visible)
                .stderr(cluster.log(name)),
        )
    };
    let _executors = [start("e1", "4,5,6,7"), start("e2", "GPU-a,GPU-b")];
    let output = cluster
        .run_script(
            "-n 4 --gang --gpus 1 --tasks-per-executor 2",
            "echo $CUDA_VISIBLE_DEVICES $LOCAL_RANK $LOCAL_WORLD_SIZE",
        )
        .ok();
    assert_eq!(sorted(&output), ["4,5 0 2", "4,5 1 2", "GPU-a,GPU-b 0 2", "GPU-a,GPU-b 1 2"]);
    Ran::of(cluster.executor_command("e3", "e3").arg("--resource=gpu=2").env("CUDA_VISIBLE_DEVICES", "3"))
        .fails_with("lists 1");
}

#[test]
fn a_named_resource_waits_for_an_executor_that_offers_it() {
    let mut cluster = Cluster::new(&[4], &[]);
    let job =
        cluster.submit_script("-n 4 --resource licence=1", "mkdir held; echo $GANGWAY_EXECUTOR; rmdir held");
    assert!(
        cluster.gangway(&["why", &job]).ok().contains("not on e1: the resource `licence` is not offered")
    );
    cluster.start_executor("e2", 4, &["--resource", "licence=1"]);
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "e2\n".repeat(4));
    let names: String = (0..13).map(|name| format!("--resource r{name}=1 ")).collect();
    cluster.run_script(&names, "true").fails_with("at most 12 different named resources");
}

#[test]
fn thread_counts_follow_vcores_unless_env_sets_them() {
    let ran = Cluster::none()
        .run_script("--local=3 --vcores 3 --env MKL_NUM_THREADS=1", "echo $OMP_NUM_THREADS $MKL_NUM_THREADS");
    assert_eq!(ran.ok(), "3 1\n");
}

/// `tail` keeps a whole line in memory.
const HOLD_100_MB: &str = "head -c 100000000 /dev/zero | tail -n 1 | wc -c";

#[test]
fn status_shows_what_each_task_used() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.run_script("-n 2", &format!("[ $GANGWAY_TASK = 1 ] || {HOLD_100_MB}")).ok();
    let [large, small] = &cluster.tasks("1")[..] else { panic!() };
    assert!(
        large["peak_memory_bytes"].as_u64() > Some(100_000_000)
            && small["peak_memory_bytes"].as_u64() < Some(50_000_000)
    );
    assert!(large["cpu_seconds"].as_f64() > small["cpu_seconds"].as_f64());
    assert!(cluster.gangway(&["status", "1", "--tasks"]).ok().contains("PEAK MEMORY"));
}

#[test]
fn memory_is_enforced_exactly_where_the_executor_does_not_say_otherwise() {
    let cluster = Cluster::new(&[1], &[]);
    let ran = cluster.run_script("--memory 40MiB", &format!("set -o pipefail; {HOLD_100_MB}"));
    if cluster.read("e1.log").contains("not enforced") {
        return assert_eq!(ran.ok(), "100000000\n");
    }
    ran.fails_with("was killed for using more than its 40.0 MiB of memory");
    cluster.gangway(&["retry", "1", "--memory", "400MiB"]).ok();
    assert_eq!(cluster.gangway(&["output", "1"]).ok(), "100000000\n");
    until("the vcore is free", || cluster.executor("e1")["used_vcores"] == 0);
}

#[test]
fn env_can_fix_a_gangs_port() {
    let flags = "--local=2 -n 2 --gang --env MASTER_PORT=1234";
    assert_eq!(
        Cluster::none().run_script(flags, "echo $MASTER_PORT $PET_MASTER_PORT").ok(),
        "1234 1234\n".repeat(2)
    );
}

#[test]
fn ranks_on_two_executors_exchange_values_over_pmi() {
    let script = r#"ask() { echo "cmd=$1" >&$PMI_FD; read -r answer <&$PMI_FD; }
        ask init; ask "put kvsname=x key=k$PMI_RANK value=from $PMI_RANK"; ask barrier_in; ask barrier_in
        ask "get kvsname=x key=k$(( (PMI_RANK + 2) % PMI_SIZE ))"; echo "${answer#*value=}"
        ask "get kvsname=x key=PMI_process_mapping"; [ "${answer#*value=}" = "(vector,(0,2,2))" ]"#;
    assert_eq!(
        Cluster::new(&[2, 2], &[]).run_script("-n 4 --gang", script).ok(),
        "from 2\nfrom 3\nfrom 0\nfrom 1\n"
    );
}
