use std::path::PathBuf;

use prost::Message;

const PUBLIC: &str = "gangway/v1/scheduler.proto";
const CONTROL: &str = "gangway/executor/v1/control.proto";
const EXCHANGE: &str = "gangway/executor/v1/exchange.proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=gangway");
    let public = protox::compile([PUBLIC], ["."])?;
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("v1.descriptors"), public.encode_to_vec())?;

    let mut builder = tonic_prost_build::configure().bytes(".").btree_map(".gangway.v1");
    for message in ["Amounts", "Input", "Registration", "Stage"] {
        builder = builder.btree_map(format!(".gangway.executor.v1.{message}"));
    }
    // Or it would make every message as large as it is.
    builder = builder.boxed(".gangway.executor.v1.Up.kind.hello");
    for message in [
        "Job",
        "FailedTask",
        "Stage",
        "Task",
        "Pause",
        "Explanation",
        "Wait",
        "Holder",
        "Exclusion",
        "Pool",
        "Executor",
    ] {
        builder = builder.message_attribute(format!(".gangway.v1.{message}"), "#[derive(serde::Serialize)]");
    }
    let times = ["queued_at", "ready_at", "started_at", "finished_at", "estimated_start", "retry_at"]
        .map(|field| (field, "time"));
    let enums = [
        ("Job.state", "job_state"),
        ("Job.mode", "mode"),
        ("Task.state", "task_state"),
        ("Wait.reason", "wait_reason"),
        ("Executor.state", "executor_state"),
    ];
    for (field, function) in times.into_iter().chain(enums) {
        builder =
            builder.field_attribute(field, format!("#[serde(serialize_with = \"crate::json::{function}\")]"));
    }
    builder.compile_fds(protox::compile([PUBLIC, CONTROL, EXCHANGE], ["."])?)?;
    Ok(())
}
