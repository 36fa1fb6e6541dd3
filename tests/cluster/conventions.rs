//! The commands that need no cluster.

use serde_json::{Value, json};

use crate::harness::{Cluster, Ran};

#[test]
fn validate_shows_regions_and_what_they_need() {
    let cluster = Cluster::none();
    let job = "\u{feff}mode: pipelined\r\nstages:\r\n\
        - {name: a, run: x, tasks: 4, artifacts: code}\r\n\r\n\
        - {name: b, run: x, tasks: 2, vcores: 3, from: a, partition: hash}\r\n\
        - {name: c, run: x, each: {glob: '*'}, after: b}\r\n";
    cluster.write("job.yaml", job);
    cluster.gangway(&["validate", "job.yaml"]).fails_with("cannot read code");
    cluster.write("code", "");
    let needs = |flags: &[&str]| {
        let regions: Vec<Value> = serde_json::from_str(
            &cluster.gangway(&[&["validate", "job.yaml", "--json"], flags].concat()).ok(),
        )
        .unwrap();
        Value::from_iter(
            regions
                .iter()
                .map(|region| json!([region["stages"], region["tasks"], region["needs"]["vcores"]])),
        )
    };
    assert_eq!(needs(&[]), json!([[["a", "b"], 6, 8], [["c"], null, 1]]));
    assert_eq!(needs(&["--mode=blocking"]), json!([[["a"], 4, 1], [["b"], 2, 3], [["c"], null, 1]]));
    assert!(cluster.gangway(&["validate", "job.yaml"]).ok().contains("a, b    as a gang  6      8 vcores"));
    cluster.write("job.yaml", job.replace("after: b", "output: 's3:/results'"));
    cluster.gangway(&["validate", "job.yaml"]).fails_with("needs a second slash");
    cluster.write("job.yaml", job.replace("from: a", "form: a"));
    cluster.gangway(&["validate", "job.yaml"]).fails_with("job.yaml:5: unknown field `form`");
}

#[test]
fn bash_completes_commands_and_flags() {
    let cluster = Cluster::none();
    let script = r#"source <(gangway completions bash)
        COMP_WORDS=(gangway val); COMP_CWORD=1; _gangway gangway val gangway; echo "${COMPREPLY[@]}"
        COMP_WORDS=(gangway run --pau); COMP_CWORD=2; _gangway gangway --pau run; echo "${COMPREPLY[@]}""#;
    assert_eq!(Ran::of(cluster.command("bash").args(["-c", script])).ok(), "validate\n--pausable\n");
}
