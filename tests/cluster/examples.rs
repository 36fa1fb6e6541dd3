use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::harness::{Cluster, example};

fn top_words() -> String {
    let mut counts: BTreeMap<String, u32> = BTreeMap::new();
    for book in ["books/gettysburg.txt", "books/ozymandias.txt"] {
        let text = std::fs::read_to_string(example(book)).unwrap().to_lowercase();
        for word in text.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|word| !word.is_empty()) {
            *counts.entry(word.to_owned()).or_default() += 1;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts[..10].iter().map(|(word, count)| format!("{count:7} {word}\n")).collect()
}

#[test]
fn wordcount_on_a_private_cluster_of_any_size() {
    let alone = Cluster::none();
    let ran = alone.gangway(&["run", &example("wordcount.yaml")]);
    assert!(ran.stderr.contains("private cluster"));
    assert_eq!(ran.ok(), top_words());
    assert_eq!(alone.gangway(&["run", "--local=1", &example("wordcount.yaml")]).ok(), top_words());
}

#[test]
fn wordcount_across_two_executors_in_both_modes() {
    let cluster = Cluster::new(&[1, 1], &[]);
    for (job, mode) in [("1", "pipelined"), ("2", "blocking")] {
        assert_eq!(cluster.gangway(&["run", "--mode", mode, &example("wordcount.yaml")]).ok(), top_words());
        assert_eq!(cluster.json(&["status", job])["stages"][1]["gang"], mode == "pipelined");
    }
}

#[test]
fn sweep() {
    assert_eq!(Cluster::none().gangway(&["run", &example("sweep.yaml")]).ok(), "9592 primes below 100000\n");
}

#[test]
fn gang() {
    let output = Cluster::none().gangway(&["run", "--local=2", &example("gang.yaml")]).ok();
    let [first, second, last] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    assert!(first.starts_with("rank 0 of 2 meets the others at 127.0.0.1:"));
    assert_eq!((second, last), (first.replace("rank 0", "rank 1").as_str(), "all ranks have finished"));
}
