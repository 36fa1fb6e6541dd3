//! The job that `run` and `submit` are given: a file, or a command with flags for its one stage.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use gangway_client::v1;
use gangway_common::job_file::check_name;
use gangway_common::limits;
use gangway_common::units::parse_duration;
use serde::Serialize;
use serde_json::{Map, Value, json};

#[derive(clap::Args)]
pub struct JobArgs {
    /// A job file in YAML or JSON, or - for stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A command to run instead. Its arguments arrive unchanged, with no shell
    #[arg(last = true)]
    command: Vec<String>,
    /// The job's name
    #[arg(long)]
    name: Option<String>,
    /// Whether stages run together and stream, or one after another
    #[arg(long, value_parser = ["pipelined", "blocking"])]
    mode: Option<String>,
    /// Higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Run a pipelined job as blocking if it has not started by then
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    fallback_after: Option<Duration>,
    /// Submitting again with the same key gives the same job
    #[arg(long)]
    key: Option<String>,
    /// The folder that tasks run in [default: the job file's, or this one]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    #[command(flatten)]
    stage: StageFlags,
}

/// Named as in a job file. The scheduler checks the values.
#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Options for a command")]
struct StageFlags {
    /// How many tasks to run [default: 1]
    #[arg(short = 'n', long, value_name = "N")]
    tasks: Option<u64>,
    /// Start all tasks together, with RANK, WORLD_SIZE and MASTER_ADDR set
    #[arg(long)]
    gang: bool,
    /// Vcores for each task [default: 1]
    #[arg(long, value_name = "N")]
    vcores: Option<u64>,
    /// Memory for each task
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Tasks may be stopped and continued to make way for a gang
    #[arg(long)]
    pausable: bool,
    /// Tasks may be ended and run again to make way for a gang
    #[arg(long)]
    restartable: bool,
    /// Extra attempts after a failure [default: 0]
    #[arg(long, value_name = "N")]
    retries: Option<u64>,
    /// A limit on each attempt's unpaused running time
    #[arg(long, value_name = "DURATION")]
    time_limit: Option<String>,
    /// Whether a task lost with its executor may run again [default: true]
    #[arg(long, value_name = "BOOL")]
    rerun: Option<bool>,
    /// After a task fails: stop the job, or continue with the other tasks [default: stop]
    #[arg(long, value_parser = ["stop", "continue"])]
    on_failure: Option<String>,
    /// Files to cut among the tasks' stdin; may be repeated
    #[arg(long, value_name = "GLOB")]
    input: Vec<String>,
    /// How --input is cut [default: lines]
    #[arg(long, value_parser = ["lines", "nul", "bytes"])]
    records: Option<String>,
    /// A variable for the tasks; NAME alone passes on its value here. May be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
}

impl JobArgs {
    pub fn request(&self) -> anyhow::Result<v1::SubmitJobRequest> {
        let flags = self.stage.given()?;
        let (definition, file) = match (&self.files[..], &self.command[..]) {
            ([], []) => {
                bail!("give a job file, or a command after `--`\nhint: gangway run -n 4 -- echo hello")
            }
            ([], command) => (ascii_only(&one_stage(command, flags)), Path::new("")),
            ([file], []) => match flags.keys().next() {
                Some(field) => bail!(
                    "--{} is for a command; with a job file, set `{field}` in the file",
                    field.replace('_', "-")
                ),
                None => (read_job_file(file)?, file.as_path()),
            },
            _ => {
                bail!(
                    "give one job file, or put `--` before a command\nhint: gangway run --local=2 -n 4 -- echo hello"
                )
            }
        };
        let workdir = self.workdir.as_deref().or(file.parent()).unwrap_or(Path::new(""));
        let workdir: PathBuf = std::env::current_dir()
            .context("cannot tell which folder this is")?
            .join(workdir)
            .components()
            .collect();
        let mode = match self.mode.as_deref() {
            Some("pipelined") => v1::Mode::Pipelined,
            Some(_) => v1::Mode::Blocking,
            None if self.stage.gang => v1::Mode::Pipelined,
            None => v1::Mode::Unspecified,
        };
        Ok(v1::SubmitJobRequest {
            definition,
            source: if file == Path::new("-") { "stdin".into() } else { file.to_string_lossy().into_owned() },
            workdir: workdir
                .to_str()
                .with_context(|| format!("the path {} is not UTF-8", workdir.display()))?
                .to_owned(),
            key: self.key.clone().unwrap_or_default(),
            name: self.name.clone(),
            mode: mode.into(),
            priority: self.priority,
            fallback_after_seconds: self.fallback_after.map(|after| after.as_secs_f64()),
        })
    }
}

impl StageFlags {
    /// The flags that were given, as the fields of a stage.
    fn given(&self) -> anyhow::Result<Map<String, Value>> {
        let mut fields: Map<String, Value> = serde_json::from_value(serde_json::to_value(self)?)?;
        fields.retain(|field, value| {
            !value.is_null() && *value != json!([]) && (*value != false || field == "rerun")
        });
        if !self.env.is_empty() {
            let pair = |text: &String| match text.split_once('=') {
                Some((name, value)) => Ok((name.to_owned(), value.into())),
                None => std::env::var(text)
                    .map(|value| (text.clone(), value.into()))
                    .with_context(|| format!("--env {text}")),
            };
            fields.insert("env".into(), Value::Object(self.env.iter().map(pair).collect::<Result<_, _>>()?));
        }
        Ok(fields)
    }
}

fn one_stage(command: &[String], mut fields: Map<String, Value>) -> Value {
    let name = command[0].rsplit('/').next().filter(|name| check_name(name).is_ok()).unwrap_or("command");
    let on_failure = fields.remove("on_failure");
    fields.extend([("name".into(), name.into()), ("run".into(), command.into())]);
    json!({ "on_failure": on_failure, "stages": [fields] })
}

/// Definitions are read as YAML, which takes some characters only as escapes.
fn ascii_only(json: &Value) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.to_string().encode_utf16().map(escape).collect()
}

fn read_job_file(path: &Path) -> anyhow::Result<String> {
    let file: Box<dyn Read> = match std::fs::File::open(path) {
        _ if path == Path::new("-") => Box::new(std::io::stdin()),
        Ok(file) => Box::new(file),
        Err(error) => bail!(
            "cannot read the job file {}: {error}\nhint: to run a command, put `--` before it",
            path.display()
        ),
    };
    let mut bytes = Vec::new();
    // One byte past the limit is enough for the scheduler to refuse it.
    let read = file.take(limits::JOB_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.with_context(|| format!("cannot read the job file {}", path.display()))?;
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        anyhow::anyhow!(
            "{}:{line}: a job file must be UTF-8 text; save it with that encoding",
            path.display()
        )
    })
}
