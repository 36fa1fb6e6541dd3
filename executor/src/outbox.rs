//! Reports for the scheduler, numbered and kept until it has committed them.

use std::collections::VecDeque;
use std::sync::Arc;

use gangway_common::protocol::{HeldAttempt, HeldState, Output, Report};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};

use crate::saved;

/// Tasks that write more than this while the scheduler is away wait for it.
const UNCOMMITTED_BYTES: usize = 16 << 20;
/// What a report costs beyond its payload.
const OVERHEAD_BYTES: usize = 128;
const FRAME_BYTES: usize = 512 << 10;

pub struct Outbox {
    queue: Mutex<Queue>,
    pushed: Notify,
    committed: watch::Sender<u64>,
    room: Arc<Semaphore>,
}

#[derive(Default)]
struct Queue {
    /// Numbered from `committed + 1`.
    entries: VecDeque<Entry>,
    committed: u64,
    /// How many of `entries` have been sent on the present connection.
    sent: usize,
}

struct Entry {
    report: Report,
    /// The attempt whose end this reports.
    ends: Option<HeldAttempt>,
    room: Option<OwnedSemaphorePermit>,
}

impl Outbox {
    pub fn new() -> Self {
        let room = Arc::new(Semaphore::new(UNCOMMITTED_BYTES));
        Outbox { queue: Mutex::default(), pushed: Notify::new(), committed: watch::Sender::new(0), room }
    }

    /// Returns the report's number.
    pub fn push(&self, report: Report) -> u64 {
        let number = self.enqueue(Entry { report, ends: None, room: None });
        self.flush();
        number
    }

    pub fn flush(&self) {
        self.pushed.notify_one();
    }

    /// It may wait for a flush, like output.
    pub fn push_end(&self, report: Report, attempt: HeldAttempt) {
        self.enqueue(Entry { report, ends: Some(attempt), room: None });
    }

    pub async fn push_output(&self, output: Output) {
        let bytes = (output.bytes.len() + OVERHEAD_BYTES).min(UNCOMMITTED_BYTES);
        if self.room.available_permits() < bytes {
            self.flush();
        }
        let room = self.room.clone().acquire_many_owned(bytes as u32).await.ok();
        self.enqueue(Entry { report: Report::Output(output), ends: None, room });
    }

    fn enqueue(&self, entry: Entry) -> u64 {
        let mut queue = self.queue.lock();
        queue.entries.push_back(entry);
        queue.committed + queue.entries.len() as u64
    }

    /// Waits for reports that have not been sent. Returns the number of the first, and a frame's worth.
    pub async fn unsent(&self) -> (u64, Vec<Report>) {
        loop {
            {
                let mut queue = self.queue.lock();
                let (first, mut reports, mut bytes) =
                    (queue.committed + queue.sent as u64 + 1, Vec::new(), 0);
                while let Some(entry) = queue.entries.get(queue.sent).filter(|_| bytes < FRAME_BYTES) {
                    bytes += match &entry.report {
                        Report::Answered { answer: Ok(answer), .. } => answer.list_bytes() + OVERHEAD_BYTES,
                        _ => entry.room.as_ref().map_or(OVERHEAD_BYTES, OwnedSemaphorePermit::num_permits),
                    };
                    reports.push(entry.report.clone());
                    queue.sent += 1;
                }
                if !reports.is_empty() {
                    return (first, reports);
                }
            }
            self.pushed.notified().await;
        }
    }

    pub fn commit(&self, number: u64) {
        let mut queue = self.queue.lock();
        let done = (number.saturating_sub(queue.committed) as usize).min(queue.entries.len());
        queue.entries.drain(..done);
        queue.committed += done as u64;
        queue.sent = queue.sent.saturating_sub(done);
        self.committed.send_replace(queue.committed);
    }

    /// For a new connection, to a scheduler that has the reports up to `number`.
    pub fn resend_after(&self, number: u64) {
        self.commit(number);
        self.queue.lock().sent = 0;
    }

    pub async fn until_committed(&self, number: u64) {
        _ = self.committed.subscribe().wait_for(|&committed| committed >= number).await;
    }

    pub fn ended_attempts(&self) -> Vec<HeldAttempt> {
        let queue = self.queue.lock();
        let ended = |(number, entry): (u64, &Entry)| {
            Some(HeldAttempt { state: HeldState::Ended(number), ..entry.ends.clone()? })
        };
        (queue.committed + 1..).zip(&queue.entries).filter_map(ended).collect()
    }

    pub fn is_committed(&self, number: u64) -> bool {
        *self.committed.borrow() >= number
    }

    pub fn save(&self) -> saved::Outbox {
        let Queue { ref entries, committed, sent: _ } = *self.queue.lock();
        let save = |Entry { report, ends, room }: &Entry| saved::Report {
            report: report.clone().into(),
            ends: ends.as_ref().map(Into::into),
            room: room.as_ref().map_or(0, |room| room.num_permits() as u32),
        };
        saved::Outbox { committed, reports: entries.iter().map(save).collect() }
    }

    /// Fills one that is new.
    pub fn restore(&mut self, saved::Outbox { committed, reports }: saved::Outbox) {
        self.queue.get_mut().committed = committed;
        self.committed.send_replace(committed);
        for saved::Report { report, ends, room } in reports {
            // One of a kind that only the other version knows keeps its place, so that the rest keep their numbers.
            let report =
                Report::try_from(report).unwrap_or_else(|cause| Report::Unreadable(cause.to_string()));
            let room =
                self.room.clone().try_acquire_many_owned(room).ok().filter(|room| room.num_permits() > 0);
            self.enqueue(Entry { report, ends: ends.and_then(|ends| ends.try_into().ok()), room });
        }
    }
}
