use std::collections::BTreeMap;
use std::fs::File;

use crate::harness::{Cluster, GANGWAY, Ran, gzip, sorted};

const MODES: [&str; 2] = ["--mode=blocking", "--mode=pipelined"];

fn rows(text: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

#[test]
fn equal_keys_of_csv_and_json_meet_however_the_files_were_saved() {
    let cluster = Cluster::new(&[2, 1], &[]);
    let table: String = (0..3000)
        .map(|id| {
            format!(
                "\"line\nof, \"\"{id}\"\"\",{}\n",
                if id % 2 == 0 { format!("\"{id}\"") } else { id.to_string() }
            )
        })
        .collect();
    let table = format!("note,id\n{table}");
    let events: String =
        (0..9000).map(|event| format!("{{\"n\": {{\"id\": 0}}, \"id\": {}}}\n", event % 3000)).collect();
    let windows = |text: &str| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let job = "defaults: {tasks: 3}\nstages:
- {name: table, input: table, records: csv, run: cat}
- {name: events, input: events, records: jsonl, run: cat}
- name: join
  from: [{stage: table, partition: hash, key: ID, as: left}, {stage: events, partition: hash, key: id, as: right}]
  run: cat $GANGWAY_INPUT_RIGHT > right$GANGWAY_TASK; cat $GANGWAY_INPUT_LEFT > left$GANGWAY_TASK";
    for (mode, saved) in MODES.into_iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        cluster.write("table", if saved { windows(&table) } else { table.clone() });
        cluster.write("events", if saved { gzip(windows(&events)) } else { events.clone().into() });
        cluster.run_with(mode, job).ok();
        let (mut all, mut counts) = (Vec::new(), BTreeMap::new());
        for task in 0..3 {
            let left = rows(&cluster.read(&format!("left{task}")));
            assert!(left[0] == ["note", "id"] && left.len() > 500);
            all.extend_from_slice(&left[1..]);
            counts.extend(left[1..].iter().map(|row| ((task, row[1].clone()), 0)));
            for event in cluster.lines(&format!("right{task}")) {
                let id = serde_json::from_str::<serde_json::Value>(&event).unwrap()["id"].to_string();
                *counts.get_mut(&(task, id)).expect("its row went elsewhere") += 1;
            }
        }
        all.sort_by_key(|row| row[1].parse::<u32>().unwrap());
        assert!(all == rows(&cluster.read("table"))[1..] && counts.values().all(|&count| count == 3));
    }
}

#[test]
fn a_reader_gets_one_header_even_with_no_rows() {
    let cluster = Cluster::new(&[4], &[]);
    let job = "defaults: {records: csv, separator: ;}\nstages:
- {name: a, tasks: 3, run: \"printf 'k;v\\\\nsame;1'\"}
- {name: b, from: a, tasks: 2, partition: hash, key: 1, run: cat}";
    for mode in MODES {
        assert_eq!(sorted(&cluster.run_with(mode, job).ok()), ["k;v", "k;v", "same;1", "same;1", "same;1"]);
    }
}

#[test]
fn a_field_of_plain_lines_can_be_the_key() {
    let job = "stages:
- {name: a, run: \"seq 600 | awk '{ print $1, $1 % 5 }'\"}
- {name: b, from: a, tasks: 4, key: 2, separator: ' ', run: \"cut -d' ' -f2 | sort | uniq -c | awk '{ print $1 }'\"}";
    assert_eq!(Cluster::none().run(job).ok(), "120\n".repeat(5));
}

#[test]
fn bad_data_fails_the_job_with_its_cause() {
    let cluster = Cluster::new(&[2], &[]);
    for (records, key, files, cause) in [
        ("csv", "id", &[&b"a,b\n1,2\n"[..]][..], "no column `id` in the header a,b"),
        ("csv", "id", &[b"a,id\n1,2\n3\n"], "no key `id`: 3"),
        ("csv", "id", &[b"a,id\n1,2,3\n"], "more fields than the header: 1,2,3"),
        ("csv", "id", &[b"id;b\n1;2\n"], "set `separator: \";\"`"),
        ("csv", "1", &[b"\"id\";\"b\"\n1;2\n"], "set `separator: \";\"`"),
        ("csv", "1", &[b"sep=,\r\nid,b\r\n"], "its first line, sep=,, is not a header"),
        ("csv", "id", &[b"id,b\n1,\"2\n3,4\n"], "a quote is never closed"),
        ("csv", "id", &[b"id,b\n", b"b,id\n"], "the header b,id differs from the first, id,b"),
        ("csv", "id", &[b"\xff\xfei\0d\0"], "UTF-16"),
        ("jsonl", "id", &[b"{\"id\": 1}\n{\"di\": 2}\n"], "no key `id`: {\"di\": 2}"),
        ("jsonl", "id", &[b"[1]\n"], "not a JSON object"),
        ("lines", "2", &[b"a\tb\nc\n"], "no key `2`: c"),
        ("lines", "1", &[&gzip("a\n".repeat(999))[..30]], "cannot read"),
    ] {
        _ = std::fs::remove_dir_all(cluster.path("in"));
        (0..).zip(files).for_each(|(index, content)| cluster.write(&format!("in/{index}"), content));
        let job = format!(
            "stages: [{{name: a, input: in/*, records: {records}, run: cat}}, {{name: b, from: a, key: {key}, run: cat}}]"
        );
        cluster.run(&job).fails_with(cause);
    }
    let unlike = "defaults: {records: csv}\nstages: [{name: a, run: echo x}, {name: b, run: echo y}, {name: c, from: [a, b], run: cat}]";
    cluster.run(unlike).fails_with("names of their own, with `as`");
}

#[test]
fn compressed_files_and_stdin_are_cut_among_tasks_in_order() {
    let cluster = Cluster::new(&[2, 2], &[]);
    let text: String = (0..200_000).map(|number| format!("{number}\n")).collect();
    let (first, second) = text.split_at(500_001);
    let zstd = zstd::encode_all(text.as_bytes(), 1).unwrap();
    for content in [
        text.clone().into(),
        [gzip(first), gzip(second)].concat(),
        zstd,
        liblzma::encode_all(text.as_bytes(), 0).unwrap(),
    ] {
        cluster.write("data", content);
        let script = "tee part$GANGWAY_TASK";
        assert!(cluster.run_script("-n 3 --input data", script).ok() == text);
        assert!((0..3).all(|task| cluster.lines(&format!("part{task}")).len() > 50_000));
        let mut piped = cluster.command(GANGWAY);
        piped
            .args(["run", "-n3", "--input", "-", "--", "cat"])
            .stdin(File::open(cluster.path("data")).unwrap());
        assert!(Ran::of(&mut piped).ok() == text);
    }
    assert_eq!(cluster.run_script("-n 2 --input -", "wc -c").ok(), "0\n0\n");
}

#[test]
fn named_inputs_from_one_writer_can_be_read_in_any_order() {
    let cluster = Cluster::new(&[1, 1], &[]);
    for script in [
        "wc -l < $GANGWAY_INPUT_L; wc -l < $GANGWAY_INPUT_R; wc -l",
        "wc -l; wc -l < $GANGWAY_INPUT_R; wc -l < $GANGWAY_INPUT_L",
    ] {
        let job = format!(
            "defaults: {{run: cat}}\nstages:\n- {{name: a, run: seq 2000000}}\n- {{name: b, from: a, exclusive: true}}\n- {{name: c, from: a}}
- {{name: d, from: [a, {{stage: b, as: l}}, {{stage: c, as: r}}], run: '{script}'}}"
        );
        for mode in MODES {
            assert_eq!(cluster.run_with(mode, &job).ok(), "2000000\n".repeat(3));
        }
    }
}

#[test]
fn a_named_input_can_be_read_before_a_stdin_that_starts_with_files() {
    let cluster = Cluster::new(&[1], &[]);
    cluster.write("first", "line\n".repeat(1_000_000));
    let job = cluster.submit(
        "mode: pipelined\nstages:\n- {name: a, run: seq 5000000}\n- {name: b, from: a, run: cat}
- {name: c, input: first, from: [a, {stage: b, as: side}], run: 'wc -l < $GANGWAY_INPUT_SIDE; wc -l'}",
    );
    cluster.wait(&job);
    assert_eq!(cluster.gangway(&["output", &job]).ok(), "5000000\n6000000\n");
}

#[test]
fn a_reader_that_has_had_enough_does_not_fail_a_writer_in_the_middle_of_a_record() {
    let job = r#"mode: pipelined
stages:
- name: a
  records: jsonl
  run: printf '{"id":1}\n{"id"'; while sleep 0.02; do printf ':1}\n{"id"'; done | cat
- {name: b, from: a, key: id, run: head -1}"#;
    assert_eq!(Cluster::none().run(job).ok(), "{\"id\":1}\n");
}

#[test]
fn a_named_input_streams_and_need_not_be_read_to_its_end() {
    let job = "mode: pipelined\nstages: [{name: a, run: yes}, {name: b, from: {stage: a, as: x}, run: head -2 $GANGWAY_INPUT_X}]";
    assert_eq!(Cluster::none().run(job).ok(), "y\ny\n");
}

#[test]
fn a_keyed_record_of_many_megabytes_crosses_executors_whole() {
    let job = r#"stages:
- {name: a, tasks: 2, records: csv, run: 'printf "k,v\n%s,\"" $GANGWAY_TASK; head -c 20000000 <(yes); echo \"'}
- {name: b, from: a, key: k, exclusive: true, run: 'uniq -c | tr -d " "'}"#;
    let cluster = Cluster::new(&[2, 1], &[]);
    for mode in MODES {
        assert_eq!(
            sorted(&cluster.run_with(mode, job).ok()),
            ["1\"", "1\"", "10,\"y", "11,\"y", "1k,v", "9999999y", "9999999y"]
        );
    }
}
