//! The job that `run` and `submit` are given: a file, or a command with flags for its one stage.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gangway_client::{Client, v1};
use gangway_common::job_file::JobFile;
use gangway_common::limits;
use gangway_common::plan::{Mode, STDIN};
use gangway_common::units::parse_duration;
use serde_json::Value;

use crate::stage_flags::{StageFlags, one_stage};
use crate::{print, unread_stdin};

pub const COMMAND_HINT: &str = "to run a command, put `--` before it";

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
    #[arg(long, value_parser = mode_parser())]
    mode: Option<Mode>,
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

impl JobArgs {
    pub fn request(&self) -> anyhow::Result<v1::SubmitJobRequest> {
        let flags = self.stage.given()?;
        let (definition, file) = match (&self.files[..], &self.command[..]) {
            ([], []) => {
                bail!("give a job file, or a command after `--`\nhint: gangway run -n 4 -- echo hello")
            }
            ([], command) => (ascii_only(&one_stage(command, flags)), Path::new("")),
            ([file], []) => {
                let hint = format!("\nhint: {COMMAND_HINT}");
                let definition = read_job_file(file, &hint)?;
                if definition.starts_with("#!") && !definition.contains("stages") {
                    bail!("{} is a script, and not a job file{hint}", file.display());
                }
                if let Some(field) = flags.keys().next() {
                    let flag = self.stage.flag_for(field);
                    bail!("{flag} is for a command; with a job file, set `{field}` in the file");
                }
                (definition, file.as_path())
            }
            ([vcores, ..], _) if vcores.to_string_lossy().parse::<u32>().is_ok() => {
                bail!(
                    "there is no job file {0}\nhint: a number of vcores needs `=`, as in --local={0}",
                    vcores.display()
                )
            }
            (words, []) => {
                let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
                bail!("give one job file, or a command\nhint: {COMMAND_HINT}: -- {}", words.join(" "))
            }
            _ => bail!("give a job file or a command after `--`, and not both"),
        };
        let workdir = self.workdir.as_deref().unwrap_or(folder_of(file));
        let workdir: PathBuf = std::env::current_dir()
            .context("cannot tell which folder this is")?
            .join(workdir)
            .components()
            .collect();
        let mode = match self.mode {
            Some(Mode::Pipelined) => v1::Mode::Pipelined,
            Some(Mode::Blocking) => v1::Mode::Blocking,
            None if self.stage.gang => v1::Mode::Pipelined,
            None => v1::Mode::Unspecified,
        };
        Ok(v1::SubmitJobRequest {
            keep_until_read: false,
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
            uploads: Vec::new(),
        })
    }

    /// Uploads the local files that the job names, and says what it will lack.
    pub async fn upload(&self, client: &Client, request: &mut v1::SubmitJobRequest) -> anyhow::Result<()> {
        // A large file takes a while to parse, and most name nothing.
        let names_some =
            ["artifacts", "input", "lines"].iter().any(|field| request.definition.contains(field));
        let job = JobFile { text: &request.definition, file_name: &request.source, ..JobFile::default() };
        let names = if names_some { job.local_paths()? } else { Default::default() };
        let file = self.files.first().map_or(Path::new(""), PathBuf::as_path);
        for name in &names {
            let upload = match name.as_str() {
                STDIN if file == Path::new(STDIN) => {
                    bail!("stdin has the job file, so the job cannot read it as well")
                }
                STDIN => client.upload_stream(name, std::io::stdin()).await?,
                _ => client.upload_path(name, folder_of(file).into()).await?,
            };
            if upload.folder && gangway_client::is_emptied(name, folder_of(file)) {
                print::note(format_args!(
                    "warning: {name} is sent empty, since all its files are hidden or named by a .gitignore"
                ));
            }
            request.uploads.push(upload);
        }
        if !names.contains(STDIN)
            && ![STDIN, "/dev/stdin"].iter().any(|stdin| file == Path::new(stdin))
            && unread_stdin::is_given()
        {
            let remedy =
                if self.command.is_empty() { "give a stage `input: \"-\"`" } else { "add `--input -`" };
            print::note(format_args!("warning: stdin is not sent to the job; to send it, {remedy}"));
        }
        Ok(())
    }
}

pub fn mode_parser() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["pipelined", "blocking"])
        .map(|mode| if mode == "pipelined" { Mode::Pipelined } else { Mode::Blocking })
}

/// What a job file's paths are relative to. A pipe, as from `<(envsubst < job.yaml)`, has no folder of its own.
pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|_| file.is_file() && !file.starts_with("/dev/stdin")).unwrap_or(Path::new(""))
}

/// Definitions are read as YAML, which takes some characters only as escapes.
fn ascii_only(json: &Value) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.to_string().encode_utf16().map(escape).collect()
}

pub fn read_job_file(path: &Path, hint: &str) -> anyhow::Result<String> {
    let file: Box<dyn Read> = match std::fs::File::open(path) {
        _ if path == Path::new("-") => Box::new(std::io::stdin()),
        Ok(file) => Box::new(file),
        Err(error) => bail!("cannot read the job file {}: {error}{hint}", path.display()),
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
