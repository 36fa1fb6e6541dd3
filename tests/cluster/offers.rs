//! What an executor finds that it may offer, and how its tasks are told to use that.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::{Cluster, Process, gate, sorted, until};

/// Puts a shell script where [`path`] finds it first.
pub fn stand_in(cluster: &Cluster, program: &str, script: &str) {
    let file = format!("bin/{program}");
    cluster.write(&file, format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(cluster.path(&file), PermissionsExt::from_mode(0o755)).unwrap();
}

pub fn path(cluster: &Cluster) -> String {
    format!("{}:{}", cluster.path("bin").display(), std::env::var("PATH").unwrap())
}

/// Card 0 has three slices, card 1 is whole, and card 2 is in MIG mode with no slice.
pub const NVIDIA_SMI: &str = "case $1 in
  --query-gpu=*) printf '0, Enabled\\n1, [N/A]\\n2, Enabled\\n' ;;
  *) echo 'GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa00)'
     for slice in 0 1 2; do echo \"  MIG 1g.5gb      Device  $slice: (UUID: MIG-s$slice)\"; done
     echo 'GPU 1: Tesla T4 (UUID: GPU-bb11)'
     echo 'GPU 2: NVIDIA A100-SXM4-40GB (UUID: GPU-cc22)' ;;
esac";

fn join(cluster: &mut Cluster, name: &str, flags: &[&str], env: &[(&str, &str)]) -> Value {
    let mut command = cluster.executor_command(name, name);
    command.args(flags).env("PATH", path(cluster)).envs(env.iter().copied()).stderr(cluster.log(name));
    cluster.executors.insert(name.into(), Process::start(&mut command));
    until("it registers", || !cluster.executor(name).is_null());
    cluster.executor(name)
}

#[test]
fn each_mig_slice_is_a_gpu_and_no_two_ranks_are_shown_the_same() {
    let mut cluster = Cluster::new(&[], &[]);
    stand_in(&cluster, "nvidia-smi", NVIDIA_SMI);
    assert_eq!(join(&mut cluster, "e1", &["--vcores=8"], &[])["resources"]["gpu"], 4);
    let all = ["GPU-bb11", "MIG-s0", "MIG-s1", "MIG-s2"];
    assert_eq!(sorted(&cluster.run_script("-n 4 --gang --gpus 1", "echo $CUDA_VISIBLE_DEVICES").ok()), all);
    cluster.submit_script("-n 5 --gpus 1", &format!("echo $CUDA_VISIBLE_DEVICES >> seen; {}", gate("go")));
    cluster.until_lines("seen", 4);
    assert_eq!(sorted(&cluster.read("seen")), all);
}

#[test]
fn a_list_of_visible_gpus_is_read_as_cuda_reads_it() {
    let mut cluster = Cluster::new(&[], &[]);
    stand_in(&cluster, "nvidia-smi", NVIDIA_SMI);
    for (name, visible, flag, offered) in [
        ("index", Some("0"), "--vcores=1", "MIG-s0,MIG-s1,MIG-s2"),
        ("prefix", Some("GPU-aa,MIG-s1"), "--vcores=1", "MIG-s0,MIG-s1,MIG-s2"),
        ("absent", Some("1,7,0"), "--vcores=1", "1"),
        ("slices", Some("MIG-s2,MIG-s0,-1,1"), "--vcores=1", "MIG-s2,MIG-s0"),
        ("counted", None, "--resource=gpu=2", "MIG-s0,MIG-s1"),
    ] {
        let env = Vec::from_iter(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
        let gpus = join(&mut cluster, name, &[flag], &env)["resources"]["gpu"].clone();
        let flags = format!("--gpus {gpus} --node-selector kubernetes.io/hostname={name}");
        assert_eq!(cluster.run_script(&flags, "echo $CUDA_VISIBLE_DEVICES").ok().trim(), offered, "{name}");
    }
}

#[test]
fn torchruns_workers_share_their_tasks_threads() {
    let mut cluster = Cluster::new(&[], &[]);
    cluster.start_executor("e1", 8, &["--resource=gpu=4"]);
    for (flags, options, threads) in [
        ("--gang --gpus 4", "", "2 2\n"),
        ("--gang --env PET_NPROC_PER_NODE=2", "", "4 4\n"),
        ("--gang --gpus 4", "--nproc-per-node=1", "8 8\n"),
        ("--gpus 2", "--nproc_per_node gpu", "4 4\n"),
        ("", "--nproc-per-node \"$GANGWAY_VCORES\"", "1 1\n"),
        ("--gang --gpus 4 --env OMP_NUM_THREADS=3", "", "3 2\n"),
        ("--gpus 4", "", "8 8\n"),
    ] {
        let script = format!(": torchrun {options}\necho $OMP_NUM_THREADS $MKL_NUM_THREADS");
        assert_eq!(
            cluster.run_script(&format!("--vcores 8 {flags}"), &script).ok(),
            threads,
            "{flags} {options}"
        );
    }
}

#[test]
fn an_executor_in_a_slurm_job_offers_no_more_than_its_allocation() {
    let mut cluster = Cluster::new(&[], &[]);
    let mut offer = |name, env: &[_]| {
        let executor = join(&mut cluster, name, &[], &[&[("SLURM_CPUS_ON_NODE", "1")], env].concat());
        (executor["vcores"].as_u64().unwrap(), executor["memory_bytes"].as_u64().unwrap() >> 20)
    };
    assert_eq!(offer("node", &[("SLURM_MEM_PER_NODE", "300")]), (1, 300));
    assert_eq!(offer("cpu", &[("SLURM_MEM_PER_CPU", "200")]), (1, 200));
    assert_eq!(offer("gpu", &[("SLURM_MEM_PER_GPU", "50"), ("SLURM_GPUS_ON_NODE", "2")]), (1, 100));
    // To Slurm, zero means all that the node has.
    assert!(offer("all", &[("SLURM_MEM_PER_NODE", "0")]).1 > 300);
}
