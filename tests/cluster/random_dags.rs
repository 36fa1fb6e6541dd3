//! Random DAGs give the records that a model of the edges predicts, pipelined and blocking alike.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::harness::Cluster;

struct Dag {
    delimiter: u8,
    stages: Vec<Value>,
    /// For each stage, its tasks and how many copies of each file's records it writes.
    model: Vec<(u32, Vec<usize>)>,
    files: Vec<Vec<u8>>,
}

fn random_file(rng: &mut ChaCha8Rng, delimiter: u8) -> Vec<u8> {
    let mut file = Vec::new();
    for _ in 0..*[0, 1, 7, 3000].choose(rng).unwrap() {
        let len = if rng.random_ratio(1, 2500) { 1_500_000 } else { rng.random_range(0..12) };
        file.extend(
            (0..len).map(|_| *b"ab\xff\xfe\r\n\0".choose(rng).unwrap()).filter(|&byte| byte != delimiter),
        );
        file.push(delimiter);
    }
    file.truncate(file.len().saturating_sub(rng.random_range(0..2)));
    file
}

fn random_dag(seed: u64) -> Dag {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let delimiter = *b"\n\n\0".choose(rng).unwrap();
    let files: Vec<_> = (0..rng.random_range(1..=2)).map(|_| random_file(rng, delimiter)).collect();
    let mut dag = Dag { delimiter, stages: Vec::new(), model: Vec::new(), files };
    for index in 0..rng.random_range(3..=6) {
        let (tasks, mut copies) = (rng.random_range(1..=3), vec![0; dag.files.len()]);
        let mut stage = json!({"name": format!("s{index}"), "tasks": tasks, "run": ["cat"]});
        if index < dag.files.len() {
            (stage["input"], copies[index]) = (format!("in{index}").into(), 1);
        } else {
            let last = rng.random_range(0..index);
            let mut from = Vec::new();
            for writer in
                (0..=last).filter(|&writer| writer == last || rng.random_ratio(1, 3)).collect::<Vec<_>>()
            {
                let choices = ["hash", "spread", "broadcast", "forward"];
                let partition =
                    *choices[..3 + usize::from(dag.model[writer].0 == tasks)].choose(rng).unwrap();
                let fan_out = if partition == "broadcast" { tasks as usize } else { 1 };
                copies.iter_mut().zip(&dag.model[writer].1).for_each(|(sum, read)| *sum += read * fan_out);
                from.push(json!({"stage": format!("s{writer}"), "partition": partition}));
            }
            stage["from"] = from.into();
        }
        stage["exclusive"] = (index == 2 && rng.random()).into();
        dag.stages.push(stage);
        dag.model.push((tasks, copies));
    }
    dag
}

fn records(bytes: &[u8], delimiter: u8) -> impl Iterator<Item = &[u8]> + Clone {
    bytes
        .split_inclusive(move |&byte| byte == delimiter)
        .map(move |record| record.strip_suffix(&[delimiter]).unwrap_or(record))
}

#[test]
fn both_modes_give_the_records_of_the_model() {
    let cluster = Cluster::new(&[2, 2, 2], &[]);
    for seed in 0..25 {
        let dag = random_dag(seed);
        dag.files.iter().enumerate().for_each(|(index, file)| cluster.write(&format!("in{index}"), file));
        let text = Value::from(dag.stages.clone()).to_string();
        let mut expected = Vec::new();
        for (index, (_, copies)) in dag.model.iter().enumerate() {
            for (file, &copies) in
                dag.files.iter().zip(copies).filter(|_| !text.contains(&format!(r#""stage":"s{index}""#)))
            {
                expected.extend(std::iter::repeat_n(records(file, dag.delimiter), copies).flatten());
            }
        }
        expected.sort_unstable();
        for mode in ["pipelined", "blocking"] {
            let kind = if dag.delimiter == 0 { "nul" } else { "lines" };
            let job = json!({"mode": mode, "defaults": {"records": kind}, "stages": dag.stages}).to_string();
            let ran = cluster.run(&job);
            let mut found: Vec<_> = records(&ran.bytes, dag.delimiter).collect();
            found.sort_unstable();
            assert!(ran.code == Some(0) && found == expected, "seed {seed}: {job}\n{}", ran.stderr);
        }
    }
}

#[test]
fn each_reader_gets_the_same_records_in_both_modes_and_none_is_glued_to_another() {
    let cluster = Cluster::new(&[2, 2], &[]);
    for partition in ["hash", "spread"] {
        let job = |mode: &str| {
            format!(
                "mode: {mode}\nstages:\n- {{name: a, tasks: 3, run: seq 50 | head -c -1}}
- {{name: b, tasks: 4, from: a, partition: {partition}, run: sort -n | sed \"s/^/$GANGWAY_TASK /\"}}"
            )
        };
        let output = cluster.run(&job("pipelined")).ok();
        assert_eq!(output, cluster.run(&job("blocking")).ok());
        let mut pairs: Vec<_> = output.lines().collect();
        assert_eq!((pairs.len(), pairs.iter().filter(|pair| pair.ends_with(" 50")).count()), (150, 3));
        pairs.dedup();
        assert_eq!(pairs.len() == 50, partition == "hash");
    }
}
