//! Encodes what the scheduler sends. A large order is encoded away from the event loop, and only once for all the
//! executors that it is on its way to, so one plan for a thousand executors is not in memory a thousand times.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use gangway_common::plan::{Each, Plan, Run, Stage};
use gangway_common::protocol::Order;
use gangway_common::questions::Answer;
use gangway_common::{JobId, StageId};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::executor::Frame;
use crate::frames::{self, off_loop};
use crate::session::Down;

/// An order of about this size, or more, is large.
const LARGE_BYTES: usize = 256 << 10;
/// About what an entry of a list takes, besides its text.
const ENTRY_BYTES: usize = 16;
const STAGE_BYTES: usize = 256;

/// Its clones share their work.
#[derive(Clone, Default)]
pub struct Encoder {
    on_their_way: Arc<Mutex<HashMap<Identity, Weak<Large>>>>,
}

/// Orders are the same if they are about the same thing and point at the same memory.
#[derive(PartialEq, Eq, Hash)]
struct Identity(JobId, Option<StageId>, usize);

struct Large {
    /// It keeps the memory of its [`Identity`] from being changed or used again.
    message: Down,
    encoded: OnceCell<Vec<u8>>,
}

/// Keeps a [`Large`] for as long as any frame holds some of its bytes.
struct Encoded(Arc<Large>);

impl AsRef<[u8]> for Encoded {
    fn as_ref(&self) -> &[u8] {
        self.0.encoded.get().map_or(&[], Vec::as_slice)
    }
}

impl Encoder {
    /// The frames of each list, in order. A list is encoded only when the one before it has been taken.
    pub fn frames(self, lists: impl Stream<Item = Vec<Down>>) -> impl Stream<Item = Frame> {
        lists.then(move |list| self.clone().encode(list)).flat_map(|parts| stream::iter(frames::split(parts)))
    }

    async fn encode(self, list: Vec<Down>) -> Vec<Bytes> {
        let (mut parts, mut small) = (Vec::new(), Vec::new());
        for message in list {
            match &message {
                Down::Order(order) if size(order) >= LARGE_BYTES => {
                    parts.push(std::mem::take(&mut small).into());
                    let large = self.share(identity(order), message);
                    large.encoded.get_or_init(|| encode_off_loop(large.clone())).await;
                    parts.push(Bytes::from_owner(Encoded(large)));
                }
                _ => message.append_to(&mut small),
            }
        }
        parts.push(small.into());
        parts.retain(|part| !part.is_empty());
        parts
    }

    fn share(&self, identity: Option<Identity>, message: Down) -> Arc<Large> {
        let mut on_their_way = self.on_their_way.lock();
        on_their_way.retain(|_, large| large.strong_count() > 0);
        let known = identity.as_ref().and_then(|identity| on_their_way.get(identity)?.upgrade());
        let large = known.unwrap_or_else(|| Arc::new(Large { message, encoded: OnceCell::new() }));
        on_their_way.extend(identity.map(|identity| (identity, Arc::downgrade(&large))));
        large
    }
}

async fn encode_off_loop(large: Arc<Large>) -> Vec<u8> {
    off_loop(move || {
        let mut list = Vec::new();
        large.message.append_to(&mut list);
        list
    })
    .await
}

/// Only for the orders that go to many executors alike.
fn identity(order: &Order) -> Option<Identity> {
    fn address<T: ?Sized>(shared: &Arc<T>) -> usize {
        Arc::as_ptr(shared).addr()
    }
    let (job, stage, address) = match order {
        Order::Job { job, plan } => (job, None, address(plan)),
        Order::Outputs { job, stage, locations } => (job, Some(*stage), address(locations)),
        Order::Tell { job, stage, answer: Answer::Input(input) } => (job, Some(*stage), address(input)),
        Order::Tell { job, stage, answer: Answer::Items(items) } => (job, Some(*stage), address(items)),
        _ => return None,
    };
    Some(Identity(*job, stage, address))
}

/// A guess, which stops counting at [`LARGE_BYTES`]. A wrong one costs only time.
fn size(order: &Order) -> usize {
    match order {
        Order::Job { plan, .. } => plan_size(plan),
        Order::Outputs { locations, .. } => locations.len() * ENTRY_BYTES,
        Order::Tell { answer: Answer::Input(input), .. }
            if input.files.len() * ENTRY_BYTES >= LARGE_BYTES =>
        {
            LARGE_BYTES
        }
        Order::Tell { answer, .. } => answer.list_bytes(),
        Order::Prepare { layout, items } => {
            let members = layout.stages.iter().map(|(_, executors)| executors.len() + ENTRY_BYTES);
            sum(members.chain(items.iter().map(|(_, item)| ENTRY_BYTES + item.len())))
        }
        Order::Copy(handover) | Order::Park(handover) | Order::Moved(handover, _) => {
            handover.outputs.len() * ENTRY_BYTES
        }
        _ => 0,
    }
}

fn plan_size(plan: &Plan) -> usize {
    let stage_size = |stage: &Stage| {
        let run = match &stage.run {
            Run::Script(script) => std::slice::from_ref(script),
            Run::Arguments(arguments) => arguments,
        };
        let items = match &stage.each {
            Some(Each::List(items) | Each::Glob(items)) => &items[..],
            _ => &[],
        };
        let texts = run.iter().chain(items).chain(&stage.input).chain(stage.env.values());
        STAGE_BYTES * (1 + stage.artifacts.len()) + sum(texts.map(|text| ENTRY_BYTES + text.len()))
    };
    sum(plan.stages.iter().map(stage_size))
}

fn sum(mut sizes: impl Iterator<Item = usize>) -> usize {
    let add = |sum, size| Some(sum + size).filter(|&sum| sum < LARGE_BYTES);
    sizes.try_fold(0, add).unwrap_or(LARGE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frames::Joiner;

    fn job(id: u64, plan: &Arc<Plan>) -> Vec<Down> {
        vec![
            Down::Committed(1),
            Down::Order(Order::Job { job: JobId(id), plan: plan.clone() }),
            Down::Committed(2),
        ]
    }

    #[tokio::test]
    async fn a_large_plan_is_in_memory_once_and_only_while_it_is_on_its_way() {
        let stage = Stage { run: Run::Script("x".repeat(5 << 20)), ..Stage::default() };
        let (encoder, plan) = (Encoder::default(), Arc::new(Plan { stages: vec![stage], ..Plan::default() }));
        let send =
            async |id| encoder.clone().frames(stream::iter([job(id, &plan)])).collect::<Vec<_>>().await;
        let (first, second, other) = (send(1).await, send(1).await, send(2).await);
        assert_eq!(first[1].payload.as_ptr(), second[1].payload.as_ptr());
        for (id, frames) in [(1, first), (1, second), (2, other)] {
            let (mut joiner, mut lists) = (Joiner::default(), Vec::new());
            for frame in frames {
                lists.extend(joiner.take::<Vec<Down>>(frame).await.unwrap().map(|(list, _)| list));
            }
            assert!(format!("{lists:?}") == format!("{:?}", [job(id, &plan)]));
        }
        assert_eq!(Arc::strong_count(&plan), 1);
    }
}
