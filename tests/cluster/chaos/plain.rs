//! Runs a job's scripts one after another, with bash and nothing of Gangway.

use std::fs::File;

use super::jobs::Job;
use crate::harness::{Cluster, Ran};

#[derive(Default)]
pub struct Expected {
    pub output: String,
    /// Each with its records.
    pub folders: Vec<(String, String)>,
}

pub fn run(cluster: &Cluster, job: &Job) -> Expected {
    let (mut written, mut expected) = (Vec::<String>::new(), Expected::default());
    for stage in &job.stages {
        let records_of = |stages: &[usize]| stages.iter().map(|&stage| &*written[stage]).collect::<String>();
        // The first task gets all that is shared out.
        let mut shared = stage.input.iter().map(|file| cluster.read(file)).collect::<String>();
        shared += &records_of(&stage.shared);
        let run_task = |task: u32| {
            cluster.write("stdin", std::mem::take(&mut shared) + &records_of(&stage.broadcast));
            let mut bash = cluster.command("bash");
            bash.args(["-eo", "pipefail", "-c", &stage.script])
                .stdin(File::open(cluster.path("stdin")).unwrap());
            Ran::of(bash.env("GANGWAY_TASK", task.to_string()).env("GANGWAY_ITEM", task.to_string())).ok()
        };
        let records: String = (0..stage.tasks).map(run_task).collect();
        match &stage.folder {
            Some(folder) => expected.folders.push((folder.clone(), records.clone())),
            None if !stage.is_read => expected.output += &records,
            None => {}
        }
        written.push(records);
    }
    expected
}
