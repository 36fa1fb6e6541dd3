//! Files as people and their tools really save them.

use crate::harness::{Cluster, Ran, sorted};

#[test]
fn line_ends_within_a_csv_cell_are_kept() {
    let cluster = Cluster::new(&[2], &[]);
    cluster.write("in.csv", "k,v\r\n1,\"a\r\nb\"\r\n1,\"c\rd\ne\"\r\n1,\"f\r\n\"");
    let job =
        "defaults: {records: csv, run: cat}\nstages: [{name: a, input: in.csv}, {name: b, from: a, key: k}]";
    for mode in ["--mode=blocking", "--mode=pipelined"] {
        assert_eq!(cluster.run_with(mode, job).ok(), "k,v\n1,\"a\r\nb\"\n1,\"c\rd\ne\"\n1,\"f\r\n\"\n");
    }
}

#[test]
fn items_lose_the_spaces_around_them() {
    let cluster = Cluster::none();
    cluster.write("items", "\u{feff}a \r\n\tb c\t\n \n\u{feff}d\u{a0}\n");
    assert_eq!(
        cluster.run_script("--each-lines items", "echo \"<$GANGWAY_ITEM>\"").ok(),
        "<a>\n<b c>\n<d>\n"
    );
}

#[test]
fn json_lines_may_hold_the_numbers_that_python_writes() {
    let cluster = Cluster::new(&[2], &[]);
    let records = [r#"{"k": "NaN", "a": NaN}"#, r#"{"b": [-Infinity, {"c": Infinity}], "k": NaN}"#];
    cluster.write("in.jsonl", format!("{}\n\u{feff}{}\n", records[0], records[1]));
    let job = "stages: [{name: a, input: in.jsonl, records: jsonl, run: cat},
        {name: b, from: a, key: k, tasks: 7, partition: hash, run: paste -s}]";
    assert_eq!(sorted(&cluster.run(job).ok())[6], records.join("\t"));
    cluster.write("in.jsonl", "{\"k\": 1, \"a\": NaNa}\n");
    cluster.run(job).fails_with("not a JSON object");
    cluster.write("in.jsonl", "{\"k\": 1}\r{\"k\": 2}\r");
    cluster.run(job).fails_with("its lines end in CR alone");
}

#[test]
fn a_job_file_may_have_anchors_a_schema_and_empty_documents() {
    let cluster = Cluster::none();
    let job = "---\n$schema: gangway.schema.json\nx-common: &common\n  env: {A: shared}\n  run: echo $A\n\
        x-more: [1, .inf]\nstages:\n- {<<: *common, name: a, gang: 'false'}\n---\n# The end.\n";
    assert_eq!(cluster.run(job).ok(), "shared\n");
    cluster.run(&format!("{job}stages: [{{name: b, run: x}}]")).fails_with("job.yaml:11: a second document");
    cluster.run(&job.replace("x-more", "more")).fails_with("job.yaml:6: unknown field `more`");
    cluster.run("# Nothing yet.\n---\n").fails_with("it is empty");
}

#[test]
fn a_tag_is_refused_and_not_dropped() {
    let cluster = Cluster::none();
    for fields in ["env: {A: !secret foo}", "each: [a, !b c]", "env: !include {A: b}", "env: {!x A: b}"] {
        cluster.write("job.yaml", format!("stages:\n- name: a\n  run: 'true'\n  {fields}"));
        cluster.gangway(&["validate", "job.yaml"]).fails_with("job.yaml:4: ").fails_with("`!");
    }
    assert_eq!(
        cluster.run("stages: [{name: a, env: {A: !!str 1, B: '!b'}, run: echo $A $B}]").ok(),
        "1 !b\n"
    );
    cluster.write("pools.yaml", "pool: [{name: !env POOL}]");
    Ran::of(cluster.scheduler_command().arg("--config=pools.yaml")).fails_with("unknown tag `!env`");
}

#[test]
fn a_folder_that_is_sent_empty_is_said_so() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.write("data/.gitignore", "*\n");
    cluster.write("data/inner/model", "");
    let warns = |artifact: &str| {
        let ran = cluster.run_script(&format!("--artifact {artifact}"), "true");
        assert_eq!(ran.code, Some(0));
        ran.stderr.contains(&format!("{artifact} is sent empty"))
    };
    assert!(warns("data"));
    std::fs::create_dir(cluster.path("empty")).unwrap();
    cluster.write("data/.gitignore", "*.log\n");
    assert!(!warns("data") && !warns("empty"));
}

#[test]
fn stdin_that_is_not_sent_is_said_so_and_left_unread() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.write("job.yaml", "stages: [{name: a, run: cat}]");
    for (script, remedy, output) in [
        ("echo hi | { gangway run -- cat; cat; }", Some("`--input -`"), "hi\n"),
        ("{ until [ -e over ]; do sleep 0.03; done; } | gangway run -- touch over", Some("`--input -`"), ""),
        ("gangway submit job.yaml < job.yaml > id", Some("`input: \"-\"`"), ""),
        ("echo hi | gangway run --input - -- cat", None, "hi\n"),
        ("gangway run - < job.yaml; gangway run /dev/stdin < job.yaml", None, ""),
        ("mkfifo idle; gangway run -- cat <> idle", None, ""),
    ] {
        let ran = Ran::of(cluster.command("bash").args(["-ec", script]));
        match remedy {
            Some(remedy) => {
                assert!(ran.stderr.contains("stdin is not sent") && ran.stderr.contains(remedy), "{script}")
            }
            None => assert_eq!(ran.stderr, "", "{script}"),
        }
        assert_eq!(ran.ok(), output);
    }
}

#[test]
fn archives_of_every_method_and_dialect_are_unpacked() {
    use zip::CompressionMethod::{Bzip2, Xz, Zstd};
    let cluster = Cluster::new(&[1], &[]);
    cluster.write("d/f", "content\n");
    std::fs::create_dir(cluster.path("d/empty")).unwrap();
    let script =
        "tar -V 'a label' -cf label.tar d; tar -V label -czf label.tgz d; tar -g snapshot -cf listed.tar d
        tar --format=posix -V label -cf pax.tar d; tar --format=v7 -cf v7.tar d";
    Ran::of(cluster.command("bash").args(["-ec", script])).ok();
    for (name, method) in [("bzip2.zip", Bzip2), ("xz.zip", Xz), ("zstd.zip", Zstd)] {
        let mut archive = zip::ZipWriter::new(std::fs::File::create(cluster.path(name)).unwrap());
        let options = zip::write::SimpleFileOptions::default().compression_method(method);
        archive.add_directory("d/empty", options).unwrap();
        archive.start_file("d/f", options).unwrap();
        std::io::Write::write_all(&mut archive, b"content\n").unwrap();
        archive.finish().unwrap();
    }
    for name in
        ["label.tar", "label.tgz", "listed.tar", "pax.tar", "v7.tar", "bzip2.zip", "xz.zip", "zstd.zip"]
    {
        let output = cluster.run_script(&format!("--artifact {name}"), "cat d/f; find | sort").ok();
        assert_eq!(output, "content\n.\n./d\n./d/empty\n./d/f\n", "{name}");
    }
}

#[test]
fn a_log_with_no_size_says_that_it_is_guessed_and_takes_a_flag() {
    let cluster = Cluster::none();
    let row = "1 0 0 10 4 -1 -1 4 20 -1 1 -1 -1 -1 -1 -1 -1 -1\n";
    cluster.write("log.swf", row);
    let notes = |flags: &[&str]| cluster.gangway(&[&["simulate", "log.swf"], flags].concat()).stderr;
    assert!(notes(&[]).contains("4 vcores\nits header has no MaxProcs"));
    assert_eq!(notes(&["--vcores=64"]), "log.swf: 1 job, 4 tasks, 64 vcores\n");
    cluster.write("log.swf", format!("; MaxProcs: 8\r\r{row}"));
    assert_eq!(notes(&[]), "log.swf: 1 job, 4 tasks, 8 vcores\n");
    cluster.write("log.swf", format!("; MaxProcs: 8\r\n\r\n\r{row}\n1 2"));
    assert!(notes(&[]).contains("line 6: a row has 18 fields"));
    cluster.gangway(&["simulate", "wide", "--vcores=64"]).fails_with("is for SWF logs");
}
