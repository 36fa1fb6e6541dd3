//! Workloads in JSON Lines: the cluster, then one job on each line.

use std::io::{self, Write};

use anyhow::{Context, anyhow, ensure};
use gangway_common::limits;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::model::{Job, MOST_EXECUTORS, MOST_TASKS, Workload};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Cluster {
    executors: usize,
    vcores: Vcores,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "`vcores` must be a whole number, or a list of them")]
enum Vcores {
    Alike(u32),
    Each(Vec<u32>),
}

pub fn read(mut lines: impl Iterator<Item = anyhow::Result<(usize, String)>>) -> anyhow::Result<Workload> {
    let (number, first) = lines.next().context("it is empty")??;
    let expected = r#"a workload starts with its cluster, like {"executors": 16, "vcores": 16}, and an SWF log's name ends in .swf"#;
    let executors = read_cluster(&first).with_context(|| format!("line {number}: {expected}"))?;
    let (mut workload, mut tasks) = (Workload { executors, ..Workload::default() }, 0);
    for line in lines {
        let (number, text) = line?;
        let job = read_job(&workload, &text).with_context(|| format!("line {number}"))?;
        tasks += job.seconds.len();
        ensure!(tasks <= MOST_TASKS, "line {number}: a workload may have at most {MOST_TASKS} tasks");
        workload.jobs.push(job);
    }
    Ok(workload)
}

fn read_cluster(text: &str) -> anyhow::Result<Vec<u32>> {
    let Cluster { executors, vcores } = parse(text)?;
    ensure!((1..=MOST_EXECUTORS).contains(&executors), "`executors` must be from 1 to {MOST_EXECUTORS}");
    let each = match vcores {
        Vcores::Alike(vcores) => vec![vcores; executors],
        Vcores::Each(each) => each,
    };
    ensure!(each.len() == executors, "a list of `vcores` needs one entry for each executor");
    ensure!(
        each.iter().all(|vcores| (1..=limits::VCORES).contains(vcores)),
        "`vcores` must be from 1 to {}",
        limits::VCORES
    );
    Ok(each)
}

fn read_job(workload: &Workload, text: &str) -> anyhow::Result<Job> {
    let job = parse(text)?;
    workload.check(&job)?;
    ensure!(
        job.time_limit.is_none_or(|limit| job.seconds.iter().all(|&run| run <= limit)),
        "a task runs past its `time_limit`"
    );
    Ok(job)
}

/// The parser counts lines within the one that it is given, so only its column is kept.
fn parse<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    serde_json::from_str(text)
        .map_err(|error| anyhow!("{:.300}", error.to_string().replace("at line 1 column", "at column")))
}

pub fn write(workload: &Workload, mut out: impl Write) -> io::Result<()> {
    let vcores = match workload.executors[..] {
        [first, ..] if workload.executors.iter().all(|&vcores| vcores == first) => Vcores::Alike(first),
        _ => Vcores::Each(workload.executors.clone()),
    };
    writeln!(out, "{}", serde_json::to_string(&Cluster { executors: workload.executors.len(), vcores })?)?;
    workload.jobs.iter().try_for_each(|job| writeln!(out, "{}", serde_json::to_string(job)?))?;
    out.flush()
}
