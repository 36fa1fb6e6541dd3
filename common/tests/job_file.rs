use std::time::Duration;

use gangway_common::job_file::JobFile;
use gangway_common::plan::{Plan, Records, Run, regions, slots};
use gangway_common::{Amounts, StageId};

fn compile(text: &str) -> Result<Plan, String> {
    JobFile { text, file_name: "job.yaml", workdir: "/w", ..JobFile::default() }
        .compile()
        .map_err(|error| error.to_string())
}

#[test]
fn an_error_gives_the_file_the_line_and_the_cause() {
    for (fields, error) in [
        ("retrys: 2", "4: unknown field `retrys`; did you mean `retries`?"),
        ("Tasks: 2", "4: unknown field `Tasks`; did you mean `tasks`?"),
        ("artifacts: [x]", "4: `x` is on the submitter's side"),
        ("artifacts: [{uri: 'http://h/x', sha256: abc}]", "4: `abc` is not a SHA-256"),
        ("artifacts: [{uri: 'http://h/x', as: ../x}]", "4: `../x` would be outside"),
        ("artifacts: ['http://user:secret@h/?token=1']", "4: http://h/ has no file name"),
        ("each: [{lr: 1}]", "4: this should be a single value"),
        (
            "records: csv\n- {name: b, run: x}\n- {name: c, run: x, from: [a, b]}",
            "6: stage `c` would get CSV and other records mixed",
        ),
        ("input: a.csv\n- {name: b, run: x, from: a, key: 1}", "5: `key` would look for tabs"),
        ("each: []", "4: `each` has no items"),
        ("each: a.txt", "4: this should be a list of items"),
        ("each: [a]\n  tasks: 2", "4: give `tasks` or `each`"),
        ("resources: {cpu: 1}", "4: `cpu` is not a named resource"),
        ("resources: {gpu: 0.5}", "4: `gpu` must be a whole number"),
        ("success: [256]", "4: `success` must list exit codes"),
        ("secrets: [A=hunter2]", "4: `secrets` takes only names"),
        ("tasks_per_executor: 2", "4: `tasks_per_executor` is for a stage with `gang: true`"),
        ("gang: true\n  tasks: 3\n  tasks_per_executor: 2", "2: its 3 tasks cannot be divided"),
        ("gang: true\n  tasks: 3\n  max_parallel: 2", "2: `max_parallel` is below"),
        ("tolerations: [{value: x}]", "4: a toleration with no `key` needs `operator: Exists`"),
        (
            "tolerations: [{key: k, operator: Exists, value: x}]",
            "4: a toleration with `Exists` takes no `value`",
        ),
        ("tolerations: [{key: k, tolerationSeconds: 5}]", "4: `tolerationSeconds` needs `effect: NoExecute`"),
        ("tolerations: [{key: k, effect: noschedule}]", "4: `noschedule` is not an effect"),
        ("affinity: {podAntiAffinity: {}}", "4: `podAntiAffinity` is not supported"),
        (
            "affinity: {nodeAffinity: {preferred: [{weight: 0, preference: {}}]}}",
            "4: `weight` must be from 1 to 100",
        ),
        ("\n- {name: b, run: x, from: a, key: id}", "5: to use a name as `key`, set `records: csv`"),
        (
            "\n- {name: b, run: x, tasks: 2, after: {stage: a, each: true}}",
            "5: `after` with `each` needs equal numbers",
        ),
        (
            "\n- {name: b, run: x, from: a, partition: hash, each: {glob: x}}",
            "5: `hash` and `spread` need to know",
        ),
        ("output: o\n- {name: b, run: x, output: ./o/}", "5: stage `a` has the same `output`"),
        ("records: line", "4: unknown value `line`; did you mean `lines`?"),
        ("tasks: 0", "4: `tasks` must be a whole number from 1 to 10000000, not 0"),
        ("tasks: 0.5", "4: `tasks` must be a whole number"),
        ("input: *.txt", "4: put quotes around a value that starts with `*`"),
        ("env: [A=1]", "4: this should be a map"),
        ("env: {GANGWAY_TASK: 9}", "4: `env` cannot set GANGWAY_TASK"),
        ("\n- name: b\n  run: ! grep x y", "6: put quotes around a `run` that starts with `!`"),
        ("\n- name: b\n  run: echo a: b", "6: check the indentation, and put quotes"),
        ("vcores: -1", "4: `vcores` must be a whole number from 1"),
        ("time_limit: 30", "4: `30` is not a duration"),
        ("memory: 512", "4: `512` is not a size"),
        ("run: twice", "4: "),
        ("gang: true\n  env: {RANK: 9}", "2: `env` cannot set RANK in a gang"),
        ("time_limit: 30M", "4: `30M` is not a duration; write minutes"),
        ("output: ~/results", "4: `~` is not expanded"),
        ("\n- name: b\n  run:\n    ! grep x y", "7: put quotes around a `run` that starts with `!`"),
        (
            "\n- {name: b, run: x, from: a, key: 1, partition: spread}",
            "5: `key` goes only with `partition: hash`",
        ),
        ("after: a", "2: the stages form a cycle: `a` waits for `a`"),
        ("env: {A=B: c}", "4: `env` cannot set"),
        ("input: ftp://host/x", "4: `ftp:` is not supported"),
        ("partition: hash", "2: `partition`, `key` and `materialize` belong on the stage that reads"),
        ("\n- {name: a, run: x}", "5: two stages are named `a`"),
        ("\n- {name: b}", "5: stage `b` needs `run`"),
        ("\n- {name: b, run: x, tasks: 2,\n   from: a}", "6: stage `b` has 2 tasks, so it needs `partition`"),
        ("\n- {name: b, run: x, tasks: 2, from: a, partition: forward}", "5: `forward` needs equal numbers"),
        ("\n- name: b\n  run: x\n  from:\n  - a\n  - {stage: a}", "9: stage `b` reads `a` twice"),
        ("\n- name: b\n  run: x\n  from:\n  - {stag: a}", "8: unknown field `stag`; did you mean `stage`?"),
        ("\n- {name: b, run: x, from: a, after: a}\nmode: pipelined", "5: `b` waits for `a` to finish"),
    ] {
        let found = compile(&format!("stages:\n- name: a\n  run: x\n  {fields}\n")).unwrap_err();
        assert!(found.starts_with(&format!("job.yaml:{error}")), "{fields}: {found}");
    }
}

#[test]
fn regions_that_would_wait_for_each_other_are_refused() {
    let job = "mode: pipelined\ndefaults: {run: cat}\nstages:
- {name: a}\n- {name: b, after: a}\n- {name: c, from: a, after: b}";
    assert!(compile(job).unwrap_err().contains("regions would wait for each other"));
    assert_eq!(regions(&compile(&job.replace("pipelined", "blocking")).unwrap()).len(), 3);
}

#[test]
fn a_stages_own_value_replaces_the_default_and_maps_merge() {
    let job = "defaults: {retries: 2, time_limit: 1.5m, workdir: sub, env: {A: 1.10, B: no}}
stages:\n- {name: a, run: yes, retries: 0, env: {B: true}}\n- {name: b, run: [sleep, 01, true], workdir: /abs}";
    let [a, b] = &compile(job).unwrap().stages[..] else { panic!() };
    assert_eq!((a.retries, b.retries, b.time_limit), (0, 2, Some(Duration::from_secs(90))));
    assert_eq!(
        [&a.env["A"], &a.env["B"], &b.env["B"], &a.workdir, &b.workdir],
        ["1.10", "true", "no", "/w/sub", "/abs"]
    );
    assert_eq!(a.run, Run::Script("yes".into()));
    assert_eq!(b.run, Run::Arguments(["sleep", "01", "true"].map(String::from).into()));
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_plan() {
    let clean = "name: x\nstages:\n  - name: a\n    run: |\n      echo one\n      echo two\n";
    assert_eq!(
        compile(&format!("\u{feff}\r\n{}\r\n", clean.replace('\n', "\r\n"))),
        Ok(compile(clean).unwrap())
    );
    let json = "{\n\t\"stages\": [{\"name\":\"a\",\"run\":\"echo \\ud83d\\ude00\"}]\n}";
    assert_eq!(compile(json).unwrap().stages[0].run, Run::Script("echo 😀".into()));
}

#[test]
fn an_edge_has_its_writers_records_unless_told_otherwise() {
    let job = "defaults: {run: x}\nstages:\n- {name: a}\n- {name: b, from: a, records: nul}
- {name: c, from: [a, b], records: bytes}\n- {name: d, from: [{stage: b, records: lines}]}";
    let plan = compile(job).unwrap();
    let edges: Vec<_> = plan.stages.iter().flat_map(|stage| &stage.from).map(|edge| edge.records).collect();
    assert_eq!(edges, [Records::Lines, Records::Bytes, Records::Nul, Records::Lines]);
}

#[test]
fn a_slot_takes_the_largest_vcores_and_the_sum_of_the_memory() {
    let job = "mode: pipelined\ndefaults: {run: x, partition: hash, memory: 1KB}\nstages:
- {name: a, tasks: 4}\n- {name: b, from: a, tasks: 1, vcores: 3}\n- {name: c, from: b, tasks: 2, exclusive: true}";
    let groups = slots(&compile(job).unwrap(), &[0, 1, 2].map(StageId));
    let shapes: Vec<_> = groups.iter().map(|group| (group.tasks.len(), group.each.clone())).collect();
    let slot = |vcores, memory| Amounts { memory, ..Amounts::vcores(vcores) };
    assert_eq!(shapes, [(1, slot(3, 2000)), (3, slot(1, 1000)), (2, slot(1, 1000))]);
}

#[test]
fn large_jobs_are_ordinary_and_bombs_are_refused() {
    let chain: String =
        (1..20_000).map(|index| format!("- {{name: s{index}, from: s{}}}\n", index - 1)).collect();
    let plan = compile(&format!("defaults: {{run: x}}\nstages:\n- {{name: s0, tasks: 5000000}}\n{chain}"));
    assert_eq!(plan.unwrap().stages.len(), 20_000);
    let copied = format!("defaults: {{run: {}}}\nstages:\n- {{name: s0}}\n{chain}", "x".repeat(1 << 20));
    assert!(compile(&copied).unwrap_err().contains("may total at most 64.0 MiB"));
    assert!(compile(&"#".repeat(17 << 20)).unwrap_err().contains("at most 16.0 MiB"));
    assert!(compile("").is_err() && compile("stages: []").unwrap_err().contains("at least one stage"));
}

#[test]
fn words_that_look_like_numbers_or_tags_stay_as_written() {
    let plan = compile(
        "stages:\n- {name: 2024_01, run: x, input: 007}\n- name: b\n  from: 2024_01\n  run: |\n    ! x\n",
    );
    let [a, b] = &plan.unwrap().stages[..] else { panic!() };
    assert_eq!((&*a.input[0], &b.run), ("007", &Run::Script("! x\n".into())));
}

#[test]
fn a_stages_preference_leaves_the_jobs_requirement_in_force() {
    let term = "{matchExpressions: [{key: zone, operator: Exists}]}";
    let job = format!(
        "affinity: {{nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}}}\nstages:
- {{name: a, run: x, affinity: {{nodeAffinity: {{preferred: [{{weight: 1, preference: {term}}}]}}}}}}
- {{name: b, run: x, affinity: {{}}}}"
    );
    let [a, b] = &compile(&job).unwrap().stages[..] else { panic!() };
    assert_eq!((a.rules.required.len(), a.rules.preferred.len(), b.rules.required.len()), (1, 1, 0));
}

#[test]
fn an_error_in_a_job_of_one_line_names_its_field() {
    let error = compile(r#"{"stages": [{"name": "a", "run": "x", "env": {"B": null}}]}"#).unwrap_err();
    assert!(error.ends_with("(in stages[0].env.B)"), "{error}");
}
