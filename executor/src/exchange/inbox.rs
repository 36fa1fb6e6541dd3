//! Where the writers of pipelined edges meet a reader's stdin, or one of its named inputs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use gangway_common::plan::{Partition, Reader};
use gangway_common::protocol::{GangLayout, Outcome};
use gangway_common::{AttemptId, ExecutorId, StageId, TaskId};
use gangway_proto::executor::{Channel, Delivery};
use tokio::sync::mpsc;

use super::files::{Disk, Kept, ScratchFile, disk_failure};
use super::stores::Stores;
use crate::counted_plan::CountedPlan;

/// How many pieces may wait for a reader before its writers do.
const DEPTH: usize = 8;

/// An edge of the reader, and a task of that edge's writing stage.
pub type EdgeWriter = (u32, u32);

enum Parcel {
    Data { from: EdgeWriter, data: Bytes, partial: bool },
    End,
}

/// The tasks here that read one edge.
#[derive(Clone, Default)]
pub struct Readers {
    inboxes: Arc<BTreeMap<u32, mpsc::Sender<Parcel>>>,
    forward: bool,
}

/// One writer's way to those of its readers that are here.
pub struct Recipients {
    readers: Readers,
    from: EdgeWriter,
}

impl Recipients {
    fn inboxes(&self) -> impl Iterator<Item = &mpsc::Sender<Parcel>> {
        let (forward, (_, writer)) = (self.readers.forward, self.from);
        self.readers
            .inboxes
            .range(if forward { writer..=writer } else { 0..=u32::MAX })
            .map(|(_, inbox)| inbox)
    }

    /// Waits while readers are behind. What is meant for one that has finished is dropped.
    pub async fn deliver(&self, delivery: Delivery) {
        for piece in delivery.pieces {
            let parcel =
                || Parcel::Data { from: self.from, data: piece.data.clone(), partial: piece.partial };
            if let Some(reader) = piece.reader {
                if let Some(inbox) = self.readers.inboxes.get(&reader) {
                    _ = inbox.send(parcel()).await;
                }
                continue;
            }
            for inbox in self.inboxes() {
                _ = inbox.send(parcel()).await;
            }
        }
        for inbox in self.inboxes().filter(|_| delivery.end) {
            _ = inbox.send(Parcel::End).await;
        }
    }

    pub fn are_finished(&self) -> bool {
        self.inboxes().all(mpsc::Sender::is_closed)
    }

    pub async fn finished(&self) {
        for inbox in self.inboxes() {
            inbox.closed().await;
        }
    }
}

/// Keeps a gang's inboxes reachable for as long as any of its members is here.
pub struct InboxRegistration {
    inboxes: Inboxes,
    keys: Vec<(AttemptId, Reader)>,
}

impl Drop for InboxRegistration {
    fn drop(&mut self) {
        self.keys.iter().for_each(|key| _ = self.inboxes.0.remove(key));
    }
}

/// The tasks here that read pipelined edges, by their gang's attempt and the edge.
#[derive(Clone, Default)]
pub struct Inboxes(Arc<DashMap<(AttemptId, Reader), Readers>>);

impl Inboxes {
    /// A task gets one for each name among its pipelined inputs, and one for those that have none.
    pub fn open(
        &self,
        here: ExecutorId,
        stores: &Stores,
        plan: &CountedPlan,
        layout: &GangLayout,
    ) -> (Arc<InboxRegistration>, BTreeMap<TaskId, Vec<Inbox>>) {
        let (mut keys, mut all) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for &(stage, ref executors) in &layout.stages {
            let mut by_name = BTreeMap::<_, Vec<_>>::new();
            for (position, edge) in
                (0..).zip(&plan[stage].from).filter(|(_, edge)| layout.executors_of(edge.writer).is_some())
            {
                by_name.entry(&edge.name).or_default().push((position, edge));
            }
            for (name, edges) in by_name {
                let writers =
                    edges.iter().map(|(_, edge)| edge.peers(0, plan[edge.writer].tasks).len()).sum();
                let mut inboxes = BTreeMap::new();
                for (index, _) in (0..).zip(executors).filter(|&(_, &executor)| executor == here) {
                    let ((sender, parcels), disk) =
                        (mpsc::channel(DEPTH), stores.of(layout.job).disk.clone());
                    inboxes.insert(index, sender);
                    all.entry(TaskId { stage, index }).or_default().push(Inbox {
                        name: name.clone(),
                        parcels,
                        writers,
                        owner: None,
                        spill: None,
                        disk,
                    });
                }
                let inboxes = Arc::new(inboxes);
                for (position, edge) in edges {
                    let key = (layout.attempt, Reader { stage, edge: position });
                    self.0.insert(
                        key,
                        Readers { inboxes: inboxes.clone(), forward: edge.partition == Partition::Forward },
                    );
                    keys.push(key);
                }
            }
        }
        (Arc::new(InboxRegistration { inboxes: self.clone(), keys }), all)
    }

    /// A gang that is not known here has no reader left here.
    pub(super) fn recipients(&self, channel: Channel) -> Recipients {
        let readers = self.0.get(&(
            AttemptId(channel.attempt),
            Reader { stage: StageId(channel.reader_stage), edge: channel.edge },
        ));
        Recipients {
            readers: readers.map(|readers| readers.clone()).unwrap_or_default(),
            from: (channel.edge, channel.writer),
        }
    }
}

/// Merges what a reader's writers send, without ever mixing two records.
///
/// While one writer is in the middle of a long record, the others go to disk. Making them wait could
/// deadlock, since the rest of that record may depend on them.
pub struct Inbox {
    pub name: Option<String>,
    parcels: mpsc::Receiver<Parcel>,
    /// How many have not sent their end.
    writers: usize,
    /// The writer that is in the middle of a record.
    owner: Option<EdgeWriter>,
    spill: Option<Spill>,
    disk: Arc<Disk>,
}

struct Spill {
    file: ScratchFile,
    /// No queue is empty. The flag says that a piece stops in the middle of a record.
    queues: BTreeMap<EdgeWriter, VecDeque<(Kept, bool)>>,
}

impl Inbox {
    /// `None` only once every writer has succeeded. After a writer's failure this never returns.
    pub async fn next(&mut self) -> Result<Option<(EdgeWriter, Bytes)>, Outcome> {
        loop {
            if let Some(data) = self.next_spilled().await.map_err(disk_failure)? {
                return Ok(Some(data));
            }
            if self.writers == 0 {
                return Ok(None);
            }
            match self.parcels.recv().await {
                None => std::future::pending().await,
                Some(Parcel::End) => self.writers -= 1,
                Some(Parcel::Data { from, data, partial })
                    if self.owner.is_none_or(|owner| owner == from) =>
                {
                    self.owner = partial.then_some(from);
                    return Ok(Some((from, data)));
                }
                Some(Parcel::Data { from, data, partial }) => {
                    let fresh =
                        || Spill { file: ScratchFile::new(self.disk.clone()), queues: BTreeMap::new() };
                    let spill = self.spill.get_or_insert_with(fresh);
                    let kept = spill.file.keep(data).await.map_err(disk_failure)?;
                    spill.queues.entry(from).or_default().push_back((kept, partial));
                }
            }
        }
    }

    async fn next_spilled(&mut self) -> std::io::Result<Option<(EdgeWriter, Bytes)>> {
        let Some(spill) = &mut self.spill else { return Ok(None) };
        let Some(from) = self.owner.or(spill.queues.keys().next().copied()) else { return Ok(None) };
        let Some((kept, partial)) = spill.queues.get_mut(&from).and_then(VecDeque::pop_front) else {
            return Ok(None);
        };
        let data = spill.file.read(kept).await?;
        if spill.queues[&from].is_empty() {
            spill.queues.remove(&from);
        }
        self.spill.take_if(|spill| spill.queues.is_empty());
        self.owner = partial.then_some(from);
        Ok(Some((from, data)))
    }
}
