use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::harness::{Cluster, Ran, example, until};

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

#[test]
fn a_bad_sample_holds_up_no_other_and_a_retry_redoes_only_it_and_the_merge() {
    let cluster = Cluster::new(&[2, 2], &[]);
    Ran::of(cluster.command("cp").args(["-r", &example("lab"), "."])).ok();
    Ran::of(&mut cluster.command("lab/make-samples.sh")).ok();
    cluster.gangway(&["run", "lab/job.yaml"]).fails_with("(item samples/S042.fasta) of stage `clean`");
    assert_eq!(cluster.json(&["status", "1"])["stages"][1]["succeeded"], 299);
    let failed = cluster.gangway(&["status", "1", "--failed"]).ok();
    assert_eq!(failed.lines().filter(|line| line.starts_with("clean") && line.contains("S042")).count(), 1);
    let log = cluster.gangway(&["logs", "1", "--item", "samples/S042.fasta"]).ok();
    assert_eq!(log, "[clean 41] samples/S042.fasta, line 14: not a base\n");

    cluster.write("lab/samples/S042.fasta", ">read\nGGCA\n");
    cluster.gangway(&["retry", "1"]).ok();
    let table = cluster.gangway(&["output", "1"]).ok();
    assert_eq!((table.lines().count(), table.lines().nth(42)), (301, Some("S042,4,0.750")));
    assert_eq!(cluster.tasks("1").iter().map(|task| task["attempts"].as_u64().unwrap()).sum::<u64>(), 602);
    until("the files have gone", || cluster.exchange_files() == 0);
}
