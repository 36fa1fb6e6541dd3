//! Resolves how stages refer to each other: `from`, `after`, and the counts that they take over.

use std::collections::{BTreeMap, BTreeSet};

use super::error::{Fault, unknown};
use super::names::check_variable;
use super::shapes::entries;
use super::stage::Written;
use super::syntax::WrittenEdge;
use crate::plan::{Edge, Partition, Plan, Reader, Records, Stage};
use crate::{StageId, limits};

const KEY_NEEDS_HASH: &str = "`key` goes only with `partition: hash`";

pub fn connect(stages: &mut [Stage], written: &[Written]) -> Result<(), Fault> {
    let mut ids = BTreeMap::new();
    for ((id, stage), written) in (0..).map(StageId).zip(&*stages).zip(written) {
        if ids.insert(stage.name.clone(), id).is_some() {
            return Err(Fault::at(written.own, format!("two stages are named `{}`", stage.name)));
        }
    }
    let find = |name: &str, line: u64| {
        let cause = || unknown("stage", name, ids.keys().map(String::as_str));
        ids.get(name).copied().ok_or_else(|| Fault { line, cause: cause() })
    };
    let read: BTreeSet<&str> =
        written.iter().flat_map(Written::edges).map(|(_, entry)| &*entry.stage).collect();
    for (id, reader) in (0..).map(StageId).zip(written) {
        let is_read = read.contains(stages[id.index()].name.as_str());
        for (position, (line, entry)) in (0..).zip(reader.edges()) {
            let writer = find(&entry.stage, line)?;
            let edge = edge(entry, writer, &written[writer.index()], reader, is_read)
                .and_then(|edge| check_new_edge(stages, id, edge))
                .map_err(|cause| Fault { line, cause })?;
            stages[id.index()].from.push(edge);
            stages[writer.index()].readers.push(Reader { stage: id, edge: position });
        }
        let (mut whole, mut task_by_task) = (BTreeSet::new(), BTreeSet::new());
        for (line, after) in entries(reader.get(|stage| &stage.after)) {
            let waits = if after.each { &mut task_by_task } else { &mut whole };
            waits.insert(find(&after.stage, line)?);
        }
        let stage = &mut stages[id.index()];
        stage.after = whole.into_iter().collect();
        stage.after_each = task_by_task.into_iter().collect();
        stage.follows = stage.each.is_some().then_some(id);
    }
    Ok(())
}

fn edge(
    entry: &WrittenEdge,
    id: StageId,
    writer: &Written,
    reader: &Written,
    is_read: bool,
) -> Result<Edge, String> {
    let partition = entry.partition.as_ref().or(reader.get(|stage| &stage.partition)).copied();
    let hashes = partition.is_none_or(|partition| partition == Partition::Hash);
    if entry.key.is_some() && !hashes {
        return Err(KEY_NEEDS_HASH.into());
    }
    let key = entry.key.as_ref().or(reader.get(|stage| &stage.key).filter(|_| hashes)).cloned();
    let position = key.as_ref().map(|key| key.parse::<u32>());
    // A stage's `records` describes what it writes. It is taken for what it reads only where nothing
    // reads the stage, or where a key has a name that plain lines could not have.
    let own = reader.get(|stage| &stage.records).filter(|_| !is_read || matches!(position, Some(Err(_))));
    let stated = entry.records.or(writer.get(|stage| &stage.records).or(own).copied());
    let records = stated.unwrap_or_default();
    match (records, position) {
        (Records::Bytes, Some(_)) => return Err("`records: bytes` has no fields for `key` to name".into()),
        (Records::Lines | Records::Nul, Some(Err(_))) => {
            return Err(format!(
                "to use a name as `key`, set `records: csv` or `jsonl` on `{}`",
                entry.stage
            ));
        }
        (Records::Lines | Records::Nul | Records::Csv, Some(Ok(0))) => {
            return Err("`key` counts from 1".into());
        }
        _ => {}
    }
    // The separator of a writer's CSV input says nothing of other records that it writes.
    let writers = writer
        .get(|stage| &stage.separator)
        .filter(|_| writer.get(|stage| &stage.records).is_none_or(|&written| written == records));
    let readers = reader.get(|stage| &stage.separator);
    let separator = if records == Records::Csv { writers.or(readers) } else { readers.or(writers) };
    let reads_csv = writer
        .get(|stage| &stage.input)
        .is_some_and(|input| input.value.items().iter().any(|file| file.to_lowercase().contains(".csv")));
    if key.is_some() && reads_csv && separator.is_none() && entry.separator.is_none() && stated.is_none() {
        return Err(format!(
            "`key` would look for tabs; set `records: csv` on `{}`, or `records: lines` if it writes tabs",
            entry.stage
        ));
    }
    let name = entry.name.as_ref().map(|name| name.to_uppercase().replace('-', "_"));
    name.as_deref().map(|name| check_variable("as", name)).transpose()?;
    Ok(Edge {
        writer: id,
        partition: partition.unwrap_or(if key.is_some() { Partition::Hash } else { Partition::Broadcast }),
        records,
        materialize: entry.materialize.unwrap_or(reader.flag(|stage| &stage.materialize)),
        key,
        separator: entry.separator.or(separator.copied()).map(|separator| separator.0),
        name,
    })
}

fn check_new_edge(stages: &[Stage], id: StageId, edge: Edge) -> Result<Edge, String> {
    let (writer, reader) = (&stages[edge.writer.index()], &stages[id.index()]);
    let (from, name) = (&writer.name, &reader.name);
    let names = || reader.from.iter().filter_map(|edge| edge.name.as_ref());
    let unnamed = reader.from.iter().filter(|other| other.name.is_none()).map(|other| other.records);
    let mut on_stdin = unnamed.chain((!reader.input.is_empty()).then_some(reader.records));
    match &edge.name {
        _ if edge.writer == id => Err(format!("stage `{name}` cannot read itself")),
        _ if writer.readers.last().is_some_and(|last| last.stage == id) => {
            Err(format!("stage `{name}` reads `{from}` twice"))
        }
        None if on_stdin.any(|other| (other == Records::Csv) != (edge.records == Records::Csv)) => {
            Err(format!(
                "stage `{name}` would get CSV and other records mixed on stdin; give `{from}` a name with `as`, or set `records` alike"
            ))
        }
        Some(own) if names().any(|other| other == own) => {
            Err(format!("stage `{name}` has two inputs named {own}"))
        }
        Some(_) if names().count() == limits::NAMED_INPUTS => {
            Err(format!("a stage may have at most {} named inputs", limits::NAMED_INPUTS))
        }
        _ => Ok(edge),
    }
}

/// The stages whose task i goes with task i of `stage`.
fn partners(stage: &Stage) -> impl Iterator<Item = StageId> {
    let forward = stage.from.iter().filter(|edge| edge.partition == Partition::Forward);
    stage.after_each.iter().copied().chain(forward.map(|edge| edge.writer))
}

/// Gives a stage the count and the items of its first partner. `order` has each stage after its inputs.
pub fn inherit_counts(plan: &mut Plan, written: &[Written], order: &[usize]) {
    for &index in order {
        let Some(first) = partners(&plan.stages[index]).next() else { continue };
        let repeats_its_items =
            plan[first].follows.is_some_and(|root| plan[root].each == plan.stages[index].each);
        if written[index].own.value.each.is_some() && !repeats_its_items {
            continue;
        }
        let (tasks, follows, open) = (plan[first].tasks, plan[first].follows, plan.has_open_count(first));
        let stage = &mut plan.stages[index];
        if written[index].own.value.tasks.is_none() || stage.tasks == tasks && !open {
            (stage.tasks, stage.follows, stage.each) = (tasks, follows, None);
        }
    }
}

pub fn check_counts(plan: &Plan, id: StageId, written: &Written) -> Result<(), Fault> {
    let (stage, open) = (&plan[id], plan.has_open_count(id));
    let (name, tasks) = (&stage.name, stage.tasks);
    let count = |id: StageId| match plan[id].follows.filter(|_| plan.has_open_count(id)) {
        Some(first) => format!("one for each item of `{}`", plan[first].name),
        None => plan[id].tasks.to_string(),
    };
    let unequal = |what: &str, other: StageId| {
        let (from, theirs, own) = (&plan[other].name, count(other), count(id));
        format!("{what} needs equal numbers of tasks, but `{from}` has {theirs} and `{name}` has {own}")
    };
    if let Some(&other) = stage.after_each.iter().find(|&&other| count(other) != count(id)) {
        return Err(Fault::at(written.own, unequal("`after` with `each`", other)));
    }
    if written.own.value.key.is_some() && stage.from.iter().all(|edge| edge.partition != Partition::Hash) {
        return Err(Fault::at(written.own, KEY_NEEDS_HASH));
    }
    for ((line, entry), edge) in written.edges().into_iter().zip(&stage.from) {
        let unsaid = entry.partition.is_none() && written.get(|stage| &stage.partition).is_none();
        let cause = match edge.partition {
            Partition::Broadcast if unsaid && (tasks > 1 || open) => format!(
                "stage `{name}` has {}, so it needs `partition` to say which gets what from `{}`: hash, \
                 spread, broadcast or forward",
                if open { "a task for each item".into() } else { format!("{tasks} tasks") },
                entry.stage
            ),
            Partition::Forward if count(edge.writer) != count(id) => unequal("`forward`", edge.writer),
            Partition::Hash | Partition::Spread if open => format!(
                "`hash` and `spread` need to know how many tasks `{name}` has before its items are found; \
                 list the items, or set `tasks`"
            ),
            Partition::Hash | Partition::Spread if tasks > limits::PARTITIONS => {
                format!("`hash` and `spread` may feed at most {} tasks", limits::PARTITIONS)
            }
            _ => continue,
        };
        return Err(Fault { line, cause });
    }
    Ok(())
}
