//! The flags that make a command into a job of one stage.

use anyhow::Context;
use gangway_common::job_file::check_name;
use gangway_common::placement::{Toleration, parse_label};
use serde::Serialize;
use serde_json::{Map, Value, json};

/// Named as in a job file. The scheduler checks the values.
#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Options for a command")]
pub struct StageFlags {
    /// How many tasks to run [default: 1]
    #[arg(short = 'n', long, value_name = "N", group = "count")]
    tasks: Option<u64>,
    /// Start all tasks together, with RANK, WORLD_SIZE and MASTER_ADDR set
    #[arg(long)]
    pub gang: bool,
    /// Put exactly this many of the gang's tasks on each of its executors
    #[arg(long, value_name = "N")]
    tasks_per_executor: Option<u64>,
    /// Run a task for this item, with it in GANGWAY_ITEM; may be repeated
    #[arg(long, value_name = "ITEM", group = "count", allow_hyphen_values = true)]
    each: Vec<String>,
    /// Run a task for each path that matches; may be repeated
    #[arg(long, value_name = "GLOB", group = "count")]
    #[serde(skip)]
    each_glob: Vec<String>,
    /// Run a task for each line of a file, or of stdin for -
    #[arg(long, value_name = "FILE", group = "count")]
    #[serde(skip)]
    each_lines: Option<String>,
    /// The most tasks to run at a time
    #[arg(long, value_name = "N")]
    max_parallel: Option<u64>,
    /// Vcores for each task [default: 1]
    #[arg(long, value_name = "N")]
    vcores: Option<u64>,
    /// Memory for each task
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// GPUs for each task, which it finds in CUDA_VISIBLE_DEVICES
    #[arg(long, value_name = "N")]
    #[serde(skip)]
    gpus: Option<u64>,
    /// A named resource for each task; may be repeated
    #[arg(long, alias = "resources", value_name = "NAME=N", value_parser = parse_label)]
    #[serde(skip)]
    resource: Vec<(String, String)>,
    /// Run only on executors with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    #[serde(skip)]
    node_selector: Vec<(String, String)>,
    /// Also run on executors with such a taint; may be repeated
    #[arg(long, alias = "tolerations", value_name = "KEY[=VALUE][:EFFECT]")]
    #[serde(skip)]
    toleration: Vec<Toleration>,
    /// Tasks may be stopped and continued to make way for a gang
    #[arg(long)]
    pausable: bool,
    /// Tasks may be ended and run again to make way for a gang
    #[arg(long)]
    restartable: bool,
    /// Extra attempts after a failure [default: 0]
    #[arg(long, value_name = "N")]
    retries: Option<u64>,
    /// The exit codes that count as success [default: 0]
    #[arg(long, value_name = "CODE,...", value_delimiter = ',')]
    success: Vec<u8>,
    /// A limit on each attempt's unpaused running time
    #[arg(long, value_name = "DURATION")]
    time_limit: Option<String>,
    /// Whether a task lost with its executor may run again [default: true]
    #[arg(long, value_name = "BOOL")]
    rerun: Option<bool>,
    /// After a task fails: stop the job, or continue with the other tasks [default: stop]
    #[arg(long, value_parser = ["stop", "continue"])]
    on_failure: Option<String>,
    /// Files or a URI to cut among the tasks' stdin, or - for this command's stdin; may be repeated
    #[arg(long, value_name = "GLOB")]
    input: Vec<String>,
    /// How --input is cut [default: lines]
    #[arg(long, value_parser = ["lines", "nul", "bytes", "csv", "jsonl"])]
    records: Option<String>,
    /// What separates the fields of CSV [default: ,]
    #[arg(long, value_name = "CHARACTER")]
    separator: Option<String>,
    /// Write each task's stdout to a file in this folder
    #[arg(long, value_name = "DIR")]
    output: Option<String>,
    /// Replace an earlier result in --output
    #[arg(long, requires = "output")]
    overwrite: bool,
    /// A path to upload, or a URI to fetch, into a private folder in which tasks then run; may be repeated
    #[arg(long = "artifact", alias = "artifacts", value_name = "PATH|URI")]
    artifacts: Vec<String>,
    /// A variable whose value the executor looks up; may be repeated
    #[arg(long = "secret", alias = "secrets", value_name = "NAME")]
    secrets: Vec<String>,
    /// A variable for the tasks; NAME alone passes on its value here. May be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
}

impl StageFlags {
    /// The flags that were given, as the fields of a stage.
    pub fn given(&self) -> anyhow::Result<Map<String, Value>> {
        let mut fields: Map<String, Value> = serde_json::from_value(serde_json::to_value(self)?)?;
        let variable = |text: &String| match text.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => std::env::var(text)
                .map(|value| (text.clone(), value))
                .with_context(|| format!("--env {text}")),
        };
        let gpus = self.gpus.map(|count| ("gpu".to_owned(), count.to_string()));
        let maps: [(_, Vec<_>); 3] = [
            ("env", self.env.iter().map(variable).collect::<Result<_, _>>()?),
            ("node_selector", self.node_selector.clone()),
            ("resources", self.resource.iter().cloned().chain(gpus).collect()),
        ];
        fields.extend(maps.map(|(field, pairs)| (field.to_owned(), Value::from_iter(pairs))));
        let toleration = |Toleration { key, value, effect, .. }: &Toleration| {
            let operator = if value.is_some() { "Equal" } else { "Exists" };
            json!({ "key": key, "operator": operator, "value": value, "effect": effect })
        };
        fields.insert("tolerations".into(), self.toleration.iter().map(toleration).collect());
        if !self.each_glob.is_empty() {
            fields.insert("each".into(), json!({ "glob": self.each_glob }));
        }
        if let Some(file) = &self.each_lines {
            fields.insert("each".into(), json!({ "lines": file }));
        }
        fields.retain(|field, value| match value {
            Value::Null => false,
            // The other flags of this kind are false when they are left out.
            Value::Bool(false) => field == "rerun",
            Value::Array(list) => !list.is_empty(),
            Value::Object(map) => !map.is_empty(),
            _ => true,
        });
        Ok(fields)
    }

    /// The flag that gave one of those fields.
    pub fn flag_for(&self, field: &str) -> String {
        let flag = match field {
            "resources" if self.gpus.is_some() => "gpus",
            "each" if self.each_lines.is_some() => "each-lines",
            "each" if !self.each_glob.is_empty() => "each-glob",
            "resources" | "tolerations" | "artifacts" | "secrets" => field.trim_end_matches('s'),
            _ => field,
        };
        format!("--{}", flag.replace('_', "-"))
    }
}

pub fn one_stage(command: &[String], mut fields: Map<String, Value>) -> Value {
    let name = command[0].rsplit('/').next().filter(|name| check_name(name).is_ok()).unwrap_or("command");
    let on_failure = fields.remove("on_failure");
    fields.extend([("name".into(), name.into()), ("run".into(), command.into())]);
    json!({ "on_failure": on_failure, "stages": [fields] })
}
