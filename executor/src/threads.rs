//! How many threads a task's libraries are told to start.

use gangway_common::GPU;
use gangway_common::plan::{Run, Stage};

/// Libraries take every core of the machine unless one of these tells them otherwise.
const THREAD_COUNTS: [&str; 9] = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "JULIA_NUM_THREADS",
    "GOMAXPROCS",
];

/// torchrun's workers each inherit these, so they share the task's vcores out.
pub fn variables(stage: &Stage) -> [(&'static str, String); 9] {
    let (vcores, gpus) = (stage.resources.vcores, stage.resources.of(GPU));
    let given = match &stage.run {
        Run::Arguments(arguments) => workers_flag(&arguments.join(" ")),
        Run::Script(text) => workers_flag(text),
    };
    let workers = match given.as_ref().or(stage.env.get("PET_NPROC_PER_NODE")) {
        // Such as `gpu`, `auto` or a variable.
        Some(count) => count.parse().unwrap_or(if gpus > 0 { gpus } else { vcores }),
        None if stage.gang => gpus,
        None => 1,
    };
    THREAD_COUNTS.map(|name| (name, (vcores / workers.max(1)).max(1).to_string()))
}

/// The word after torchrun's flag for its number of workers.
fn workers_flag(command: &str) -> Option<String> {
    let (_, rest) = command.split_once("--nproc-per-node").or(command.split_once("--nproc_per_node"))?;
    rest.split(['=', ' ', '\n', '"', '\'']).find(|word| !word.is_empty()).map(str::to_owned)
}
