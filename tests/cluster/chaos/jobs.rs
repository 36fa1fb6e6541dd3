//! Random jobs, whose records are `KEY<tab>NUMBER`. No stage's records depend on which of its tasks got what.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::harness::Cluster;

/// What two executors have.
const WIDEST: u32 = 4;

const MAPS: [&str; 5] = [
    "cat",
    "shuf",
    "sort",
    r#"awk '{ print $1 "\t" $2 + 7 }'"#,
    r#"awk '$2 % 3 { print "m" $2 % 41 "\t" $2 % 1000 }'"#,
];
const SUM_BY_KEY: &str = r#"awk '{ sum[$1] += $2 % 1000 } END { for (key in sum) print key "\t" sum[key] }'"#;

pub struct Job {
    pub file: String,
    pub stages: Vec<Stage>,
}

/// What a plain run needs to know of a stage.
#[derive(Default)]
pub struct Stage {
    pub script: String,
    pub tasks: u32,
    /// Whether task `i` has the item `i`.
    pub is_sweep: bool,
    pub input: Option<String>,
    /// The stages whose records are shared out among its tasks, by an edge or through a folder.
    pub shared: Vec<usize>,
    /// Those whose records go to each task.
    pub broadcast: Vec<usize>,
    pub is_read: bool,
    pub folder: Option<String>,
}

impl Job {
    /// It writes the job's own files, whose names have `number`.
    pub fn random(cluster: &Cluster, number: usize, rng: &mut ChaCha8Rng) -> Job {
        // Some graphs cannot be cut into regions, or are too wide as one.
        let can_run = |job: &Job| {
            cluster.write("draft.yaml", &job.file);
            let regions = cluster.gangway(&["validate", "draft.yaml", "--json"]).stdout;
            let fits = |region: &Value| region["needs"]["vcores"].as_u64() <= Some(WIDEST.into());
            serde_json::from_str::<Vec<Value>>(&regions).is_ok_and(|regions| regions.iter().all(fits))
        };
        let mut drafts = (0..50).map(|draft| Draft::make(cluster, format!("j{number}-{draft}"), rng));
        drafts.find(can_run).expect("some draft is a valid job")
    }
}

struct Draft<'a> {
    cluster: &'a Cluster,
    name: String,
    rng: &'a mut ChaCha8Rng,
    stages: Vec<Stage>,
    /// In a pipelined job even a sweep is a gang.
    most_items: u32,
}

impl Draft<'_> {
    fn make(cluster: &Cluster, name: String, rng: &mut ChaCha8Rng) -> Job {
        let (sources, readers) = (rng.random_range(1..=2), rng.random_range(0..=4));
        let mut job = json!({"mode": *["blocking", "pipelined"].choose(rng).unwrap()});
        job["on_failure"] = json!(["stop", "continue"].choose(rng));
        if job["mode"] == "pipelined" && rng.random_ratio(1, 4) {
            job["fallback_after"] = "500ms".into();
        }
        let most_items = if job["mode"] == "pipelined" { WIDEST } else { 12 };
        let mut draft = Draft { cluster, name, rng, stages: Vec::new(), most_items };
        job["stages"] = (0..sources + readers).map(|index| draft.add_stage(index < sources)).collect();
        Job { file: job.to_string(), stages: draft.stages }
    }

    fn add_stage(&mut self, is_source: bool) -> Value {
        let mut fields = json!({"name": format!("s{}", self.stages.len())});
        let mut stage = Stage { tasks: self.rng.random_range(1..=WIDEST), ..Stage::default() };
        if is_source {
            self.make_source(&mut stage, &mut fields);
        } else {
            self.make_reader(&mut stage, &mut fields);
        }
        if !stage.is_sweep {
            fields["tasks"] = stage.tasks.into();
        }
        let kinds = &["pausable", "restartable", "gang"][..2 + usize::from(stage.tasks <= WIDEST)];
        if let Some(&kind) = kinds.get(self.rng.random_range(0..6)) {
            fields[kind] = true.into();
        }
        if self.rng.random_ratio(1, 5) {
            let folder = self.path("output");
            (fields["output"], stage.folder) = (folder.clone().into(), Some(folder));
        }
        // A fault can find a task before its output, or after it.
        let [before, after] = [(); 2].map(|()| *[0.0, 0.0, 0.2, 0.6].choose(self.rng).unwrap());
        fields["run"] = json!(["step", format!("sleep {before}; {}; sleep {after}", stage.script)]);
        self.stages.push(stage);
        fields
    }

    fn make_source(&mut self, stage: &mut Stage, fields: &mut Value) {
        let count = *[0, 3, 2000, 20_000].choose(self.rng).unwrap();
        let records =
            |count| (0..count).map(|number| format!("f{}\t{number}\n", number % 53)).collect::<String>();
        let make =
            |from: &str| format!(r#"seq {count} | awk -v t={from} '{{ print "k" $1 % 97 "\t" $1 + t }}'"#);
        match self.rng.random_range(0..5) {
            0 => {
                let file = self.path("input");
                self.cluster.write(&file, records(count));
                (fields["input"], stage.input, stage.script) =
                    (file.clone().into(), Some(file), "cat".into());
            }
            1 => {
                let folder = format!("{}-s{}-artifact", self.name, self.stages.len());
                (1..=3).for_each(|file| {
                    self.cluster.write(&format!("{folder}/{file}"), records(file + count / 4))
                });
                stage.script = format!("cat {folder}/*");
                fields["artifacts"] = json!([folder]);
            }
            2 => {
                (stage.tasks, stage.is_sweep) = (self.rng.random_range(1..=self.most_items), true);
                let (items, file): (Vec<_>, _) =
                    ((0..stage.tasks).map(|item| item.to_string()).collect(), self.path("items"));
                self.cluster.write(&file, items.join("\n"));
                fields["each"] = if self.rng.random() { json!({"lines": file}) } else { json!(items) };
                stage.script = make("$GANGWAY_ITEM");
            }
            _ => stage.script = make("$GANGWAY_TASK"),
        }
    }

    fn make_reader(&mut self, stage: &mut Stage, fields: &mut Value) {
        let last = self.rng.random_range(0..self.stages.len());
        stage.script = (*MAPS.choose(self.rng).unwrap()).into();
        if let Some(folder) = self.stages[last].folder.as_ref().filter(|_| self.rng.random()) {
            (fields["after"], fields["input"]) = (format!("s{last}").into(), format!("{folder}/*").into());
            return stage.shared.push(last);
        }
        let (sums, mut edges) = (self.rng.random_ratio(1, 3), Vec::new());
        for writer in 0..=last {
            if writer != last && !self.rng.random_ratio(1, 3) {
                continue;
            }
            let can_forward = self.stages[writer].tasks == stage.tasks;
            let partitions = &["hash", "spread", "broadcast", "forward"][..3 + usize::from(can_forward)];
            let partition = if sums { "hash" } else { partitions.choose(self.rng).unwrap() };
            let mut edge = json!({"stage": format!("s{writer}"), "partition": partition});
            if sums {
                (edge["key"], stage.script) = (1.into(), SUM_BY_KEY.into());
            }
            if self.stages[writer].is_sweep || self.rng.random_ratio(1, 5) {
                edge["materialize"] = true.into();
            }
            if partition == "broadcast" { &mut stage.broadcast } else { &mut stage.shared }.push(writer);
            self.stages[writer].is_read = true;
            edges.push(edge);
        }
        fields["from"] = edges.into();
    }

    /// Absolute, since a stage with artifacts runs elsewhere.
    fn path(&self, what: &str) -> String {
        self.cluster.path(&format!("{}-s{}-{what}", self.name, self.stages.len())).display().to_string()
    }
}
