//! Files that are no longer what Gangway wrote.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use redb::{Database, ReadableTable, TableDefinition};
use rustix::process::Signal;

use crate::harness::{Cluster, Process, gate, until};

const JOURNAL: &str = "state/journal.redb";

#[derive(Clone, Copy, Debug)]
enum Damage {
    ZeroedStart,
    ZeroedMiddle,
    Flipped,
    Truncated,
    Deleted,
}

const ALL: [Damage; 5] =
    [Damage::ZeroedStart, Damage::ZeroedMiddle, Damage::Flipped, Damage::Truncated, Damage::Deleted];

impl Damage {
    fn apply(self, path: &Path) {
        let (file, bytes) = (fs::File::options().write(true).open(path).unwrap(), fs::read(path).unwrap());
        let middle = bytes.len() / 2;
        match self {
            Damage::ZeroedStart => file.write_all_at(&[0; 8], 0),
            Damage::ZeroedMiddle => file.write_all_at(&vec![0; middle.min(8192)], middle as u64),
            Damage::Flipped => file.write_all_at(&[bytes[middle] ^ 1], middle as u64),
            Damage::Truncated => file.set_len(middle as u64),
            Damage::Deleted => fs::remove_file(path),
        }
        .unwrap();
    }
}

fn files(cluster: &Cluster, folder: &str) -> Vec<PathBuf> {
    cluster.names(folder).iter().map(|name| cluster.path(folder).join(name)).collect()
}

fn numbers(count: u32) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

/// Returns once the writer's file is on e1. Its readers wait for the file `go`.
fn begin_shuffle(cluster: &Cluster, readers_on: &str) -> String {
    ["go", "runs", "waiting"].iter().for_each(|name| _ = fs::remove_file(cluster.path(name)));
    until("no file is left", || cluster.exchange_files() == 0);
    let job = cluster.submit(&format!(
        "stages:
- {{name: write, node_selector: {{kubernetes.io/hostname: e1}}, run: 'echo >> runs; seq 200000'}}
- {{name: hold, after: write, node_selector: {{kubernetes.io/hostname: e2}}, run: 'echo > waiting; {}'}}
- name: read
  from: write
  after: hold
  node_selector: {{kubernetes.io/hostname: {readers_on}}}
  partition: hash
  tasks: 2
  run: cat",
        gate("go")
    ));
    cluster.until_lines("waiting", 1);
    job
}

#[track_caller]
fn finish_shuffle(cluster: &Cluster, job: &str, case: Damage) {
    cluster.write("go", "");
    let output = cluster.gangway(&["output", job]).ok();
    assert!(crate::harness::sorted(&output) == crate::harness::sorted(&numbers(200_000)), "{case:?}");
    assert_eq!(cluster.lines("runs").len(), 2, "{case:?}");
}

#[test]
fn a_damaged_shuffle_file_is_made_again_for_local_and_remote_readers() {
    let cluster = Cluster::new(&[2, 2], &[]);
    for (damage, readers_on) in ALL.into_iter().zip(["e1", "e2", "e1", "e2", "e1"]) {
        let job = begin_shuffle(&cluster, readers_on);
        damage.apply(&files(&cluster, "e1/gangway-exchange")[0]);
        finish_shuffle(&cluster, &job, damage);
    }
}

#[test]
fn damage_before_or_after_a_handover_holds_up_no_drain_and_reaches_no_reader() {
    let cluster = Cluster::new(&[2, 2], &[]);
    for (damage, before) in
        [(Damage::Truncated, true), (Damage::Flipped, true), (Damage::ZeroedMiddle, false)]
    {
        let job = begin_shuffle(&cluster, "e2");
        if before {
            damage.apply(&files(&cluster, "e1/gangway-exchange")[0]);
        }
        cluster.gangway(&["drain", "e1"]).ok();
        until("e1 has handed over", || cluster.executor("e1")["state"] == "drained");
        if !before {
            damage.apply(&files(&cluster, "e2/gangway-exchange")[0]);
        }
        cluster.gangway(&["drain", "--undo", "e1"]).ok();
        finish_shuffle(&cluster, &job, damage);
    }
}

#[test]
fn damage_to_what_a_gang_has_put_aside_on_disk_makes_it_run_again() {
    let hold = format!("[ $GANGWAY_ATTEMPT != 1 ] || {{ echo > held; {}; }}", gate("go"));
    let long = "head -c 3000000 /dev/zero | tr \"\\\\0\" x";
    // A long record that waits for its hash, what waits behind a long record, and an input that is not read yet.
    let jobs = [
        format!(
            "- {{name: a, run: '{long}; {hold}; echo'}}
- {{name: b, from: a, partition: hash, tasks: 2, run: 'tr -d \"x\\\\n\" | cmp - /dev/null'}}"
        ),
        format!(
            "- {{name: a, run: '{long}; touch begun; {}; echo'}}
- {{name: b, run: '{}; seq 400000; {hold}; touch ended'}}
- {{name: c, from: [a, b], run: 'grep -av x | cmp - <(seq 400000)'}}",
            gate("ended"),
            gate("begun")
        ),
        format!(
            "- {{name: a, run: '{}; echo'}}
- {{name: b, run: 'seq 2000000; {hold}; touch ended'}}
- {{name: c, from: [a, {{stage: b, as: B}}], run: 'cat > /dev/null; cmp $GANGWAY_INPUT_B <(seq 2000000)'}}",
            gate("ended")
        ),
    ];
    for stages in jobs {
        let cluster = Cluster::new(&[3], &[]);
        let job = cluster.submit(&format!("mode: pipelined\nstages:\n{stages}"));
        cluster.until_lines("held", 1);
        let is_long = |file: &PathBuf| file.metadata().is_ok_and(|file| file.len() > 1 << 20);
        until("much is on disk", || files(&cluster, "e1/gangway-exchange").iter().any(is_long));
        files(&cluster, "e1/gangway-exchange")
            .into_iter()
            .filter(is_long)
            .for_each(|file| Damage::ZeroedMiddle.apply(&file));
        cluster.write("go", "");
        cluster.wait(&job);
        assert_eq!(cluster.tasks(&job)[0]["attempts"], 2, "{stages}");
    }
}

#[test]
fn damaged_output_and_logs_are_an_error_that_names_the_file_and_give_no_wrong_byte() {
    let (cluster, whole) = (Cluster::new(&[1], &[]), numbers(100_000));
    for (damage, command) in ALL.into_iter().zip(["output", "logs"].into_iter().cycle()) {
        let before = files(&cluster, "state/output");
        let job = cluster.submit_script("", if command == "logs" { "seq 100000 >&2" } else { "seq 100000" });
        cluster.wait(&job);
        let file = files(&cluster, "state/output").pop().unwrap();
        damage.apply(&file);
        let name = format!("output/{}", file.file_name().unwrap().display());
        let read = cluster.gangway(&[command, &job]).fails_with(&name).fails_with("submit the job again");
        assert!(whole.starts_with(&read.stdout) && !before.contains(&file), "{damage:?}");
    }
    assert_eq!(cluster.run_script("", "echo well").ok(), "well\n");
}

/// `Err` has what a scheduler said as it refused to start.
fn start(cluster: &mut Cluster) -> Result<(), String> {
    let stderr = fs::File::create(cluster.path("said")).unwrap();
    let mut scheduler = Process::start(cluster.scheduler_command().stderr(stderr));
    let mut has_exited = || scheduler.0.try_wait().unwrap().is_some();
    until("it starts or exits", || has_exited() || cluster.read("said").contains("scheduler started"));
    if has_exited() {
        return Err(cluster.read("said"));
    }
    cluster.scheduler = Some(scheduler);
    Ok(())
}

#[test]
fn no_zeroed_page_of_a_crashed_journal_loses_a_job_silently() {
    let mut cluster = Cluster::new(&[], &[]);
    for _ in 0..3 {
        cluster.submit_script("", "true");
    }
    cluster.scheduler = None;
    let state: Vec<_> =
        files(&cluster, "state").into_iter().filter_map(|file| Some((fs::read(&file).ok()?, file))).collect();
    let (whole, mut refusals) = (fs::read(cluster.path(JOURNAL)).unwrap(), 0);
    for (page, _) in whole.chunks(4096).enumerate().filter(|(_, page)| page.iter().any(|&byte| byte != 0)) {
        state.iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
        let mut damaged = whole.clone();
        damaged[page * 4096..][..4096].fill(0);
        cluster.write(JOURNAL, &damaged);
        match start(&mut cluster) {
            Ok(()) => assert_eq!(cluster.json(&["jobs"]).as_array().unwrap().len(), 3, "page {page}"),
            Err(said) => {
                assert!(said.contains("journal.redb: it is damaged") && said.contains("backup"), "{said}");
                assert!(fs::read(cluster.path(JOURNAL)).unwrap() == damaged);
                refusals += 1;
            }
        }
        cluster.scheduler = None;
    }
    assert!(refusals > 0);
}

#[test]
fn a_journal_that_is_missing_or_lacks_a_row_is_refused_and_output_is_left_alone() {
    let mut cluster = Cluster::new(&[1], &[]);
    cluster.run_script("", "echo kept").ok();
    let mut scheduler = cluster.scheduler.take().unwrap();
    scheduler.signal(Signal::TERM);
    scheduler.exit_code();
    let database = Database::open(cluster.path(JOURNAL)).unwrap();
    let write = database.begin_write().unwrap();
    let mut jobs = write.open_table(TableDefinition::<(u64, u64), &[u8]>::new("jobs")).unwrap();
    let last = jobs.last().unwrap().unwrap().0.value();
    jobs.remove(last).unwrap();
    drop(jobs);
    write.commit().unwrap();
    drop(database);
    assert!(start(&mut cluster).unwrap_err().contains("rows are missing"));
    fs::remove_file(cluster.path(JOURNAL)).unwrap();
    assert!(start(&mut cluster).unwrap_err().contains("To go on without them, delete state/journal.commits"));
    assert_eq!(cluster.names("state/output").len(), 1);
    fs::remove_file(cluster.path("state/journal.commits")).unwrap();
    start(&mut cluster).unwrap();
}
