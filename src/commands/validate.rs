use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use gangway_common::job_file::{JobFile, Overrides, Upload};
use gangway_common::plan::{Mode, Plan, Region, STDIN, regions, slots};
use gangway_common::units::count;
use gangway_common::{Amounts, Digest};
use serde::Serialize;

use crate::job_args::{folder_of, mode_parser, read_job_file};
use crate::print;

/// Check a job file with no cluster, and show its regions and what each needs
#[derive(clap::Args)]
pub struct Args {
    /// A job file in YAML or JSON, or - for stdin
    file: PathBuf,
    /// As it would run in this mode
    #[arg(long, value_parser = mode_parser())]
    mode: Option<Mode>,
    /// Print a JSON array of the regions
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary {
    stages: Vec<String>,
    gang: bool,
    /// `None` until the items of `each` have been found.
    tasks: Option<u64>,
    /// To start: all of a gang, or one blocking task.
    needs: Amounts,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (text, file_name) = (read_job_file(&self.file, "")?, self.file.to_string_lossy());

        let mut file = JobFile {
            text: &text,
            file_name: &file_name,
            overrides: Overrides { mode: self.mode, ..Overrides::default() },
            ..JobFile::default()
        };
        for name in file.local_paths()? {
            let path = folder_of(&self.file).join(&name);
            let upload = examine(&name, &path)
                .with_context(|| format!("{file_name}: cannot read {}", path.display()))?;
            file.uploads.insert(name, upload);
        }
        let plan = file.compile()?;
        let summaries: Vec<_> = regions(&plan).iter().map(|region| summarize(&plan, region)).collect();
        if self.json {
            return print::json(&summaries);
        }
        print::result(format!(
            "{} is valid, with {}.\n",
            plan.name,
            count(summaries.len() as u64, "region")
        ))?;
        let row = |Summary { stages, gang, tasks, needs }| {
            let (admitted, each) = if gang { ("as a gang", "") } else { ("task by task", " for each") };
            [
                stages.join(", "),
                admitted.into(),
                tasks.map_or("?".into(), |tasks| tasks.to_string()),
                format!("{needs}{each}"),
            ]
        };
        print::table(["STAGES", "ADMITTED", "TASKS", "NEEDS"], summaries.into_iter().map(row))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A file is hashed, so that its `sha256` is checked too.
fn examine(name: &str, path: &Path) -> std::io::Result<Upload> {
    let is_file = name != STDIN && path.metadata()?.is_file();
    let digest =
        if is_file { Digest::of_all(std::fs::File::open(path)?) } else { Digest::of_all(std::io::empty()) }?;
    Ok(Upload { digest, folder: path.is_dir() })
}

fn summarize(plan: &Plan, Region { stages, gang }: &Region) -> Summary {
    let mut needs = if *gang { Amounts::default() } else { plan[stages[0]].resources.clone() };
    if *gang {
        slots(plan, stages).iter().for_each(|group| needs.add(&group.each, group.tasks.len() as u32));
    }
    Summary {
        stages: stages.iter().map(|&stage| plan[stage].name.clone()).collect(),
        gang: *gang,
        tasks: stages
            .iter()
            .map(|&stage| (!plan.has_open_count(stage)).then_some(u64::from(plan[stage].tasks)))
            .sum(),
        needs,
    }
}
