use gangway_common::limits::{LOG_HEAD_BYTES, LOG_TAIL_BYTES};
use gangway_common::{AttemptId, StageId, TaskId};

use super::*;
use crate::output::{Order, Part, SegmentWriter, Segments};

const JOB: JobId = JobId(1);

/// An index, with real segment files and the rows that a journal would have.
struct Saved {
    index: Index,
    rows: BTreeMap<(JobId, u64), Row>,
    writer: SegmentWriter,
    dir: tempfile::TempDir,
}

fn writer(index: u32) -> Writer {
    Writer { task: TaskId { stage: StageId(0), index }, attempt: AttemptId(index.into()), number: 1 }
}

impl Saved {
    fn new() -> Saved {
        let dir = tempfile::tempdir().unwrap();
        let writer = SegmentWriter::new(Segments::open(dir.path().into()).unwrap());
        Saved { index: Index::default(), rows: BTreeMap::new(), writer, dir }
    }

    fn commit(&mut self) {
        let unsaved = self.index.take_unsaved();
        unsaved.segments.iter().for_each(|edit| self.writer.apply(edit).unwrap());
        if !unsaved.segments.is_empty() {
            self.writer.sync().unwrap();
        }
        unsaved.unused.iter().for_each(|&segment| self.writer.remove(segment));
        for (key, row) in unsaved.rows {
            match row {
                Some(row) => self.rows.insert(key, row),
                None => self.rows.remove(&key),
            };
        }
    }

    fn restart(&mut self) {
        self.commit();
        self.index = Index::default();
        self.rows.iter().for_each(|(&key, row)| self.index.restore(key, row.clone(), |_| true));
        self.index.end_restoring();
    }

    fn journal_blocks(&self) -> usize {
        let blocks = |row: &Row| match row {
            Row::Page(page) | Row::Discarded { page, .. } => page.blocks.len(),
            Row::Draft(writes) => writes.len(),
        };
        self.rows.values().map(blocks).sum()
    }

    fn disk_bytes(&self) -> u64 {
        std::fs::read_dir(self.dir.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
    }

    /// Each byte with its task, in order of arrival. A cut reads `|`.
    fn read(&mut self, stream: Stream) -> Vec<(u32, u8)> {
        self.commit();
        let segments = Segments::open(self.dir.path().into()).unwrap();
        let parts: Vec<_> = self.index.tape(JOB, stream).unwrap().parts().collect();
        let loaded = segments.read(&Part::extents(&parts)).unwrap();
        let pieces = Part::pieces(&parts, loaded, Order::Arrival).unwrap();
        let bytes = |piece: &crate::output::Piece| {
            let data = if piece.data.is_empty() { &b"|"[..] } else { &piece.data };
            data.iter().map(|&byte| (piece.writer.task.index, byte)).collect::<Vec<_>>()
        };
        pieces.iter().flat_map(bytes).collect()
    }
}

#[test]
fn small_writes_keep_their_order_through_restarts_and_leave_a_small_index() {
    let (mut saved, mut written) = (Saved::new(), Vec::new());
    for write in 0..100_000u32 {
        let (task, byte) = (write * 7 % 11 % 3, write as u8);
        saved.index.append(JOB, Stream::Stdout, writer(task), vec![byte].into());
        written.push((task, byte));
        if write % 17_001 == 0 {
            saved.restart();
        } else if write % 13 == 0 {
            saved.commit();
        }
    }
    assert!(saved.read(Stream::Stdout) == written);
    saved.index.close(JOB);
    saved.restart();
    assert!(saved.read(Stream::Stdout) == written);
    assert!(saved.journal_blocks() < 400, "{}", saved.journal_blocks());
}

#[test]
fn an_endless_log_stays_bounded_beside_a_quiet_one_and_its_cut_is_marked_once() {
    let mut saved = Saved::new();
    for write in 0..600 {
        saved.index.append(JOB, Stream::Stderr, writer(0), vec![b'0' + (write / 100) as u8; 64 << 10].into());
        saved.index.append(JOB, Stream::Stderr, writer(1), "q".into());
        if write % 250 == 249 {
            saved.restart()
        } else if write % 10 == 0 {
            saved.commit()
        }
    }
    let all = saved.read(Stream::Stderr);
    let of = |task| all.iter().filter(|(from, _)| *from == task).map(|&(_, byte)| byte).collect::<Vec<_>>();
    let loud = of(0);
    let [head, tail] = loud.split(|&byte| byte == b'|').collect::<Vec<_>>()[..] else { panic!("one cut") };
    assert_eq!((head.len(), head[0], tail[0]), (LOG_HEAD_BYTES, b'0', b'5'));
    assert!((LOG_TAIL_BYTES..2 * LOG_TAIL_BYTES).contains(&tail.len()));
    assert_eq!(of(1), [b'q'; 600]);
    assert!(saved.disk_bytes() < 11 << 20);
}

#[test]
fn room_is_made_from_the_oldest_logs_and_from_discarded_output() {
    let mut saved = Saved::new();
    for write in 0..64 {
        for stream in STREAMS {
            saved.index.append(JOB, stream, writer(write % 4), vec![write as u8; 256 << 10].into());
        }
    }
    saved.index.halve_logs(JOB);
    saved.index.discard_output(JOB, true);
    saved.restart();
    assert_eq!((saved.disk_bytes(), saved.index.unsettled_bytes()), (8 << 20, 0));
    assert!(saved.index.is_spoiled(JOB));
    assert_eq!(saved.read(Stream::Stdout), [(0, b'|')]);
    assert_eq!(saved.read(Stream::Stderr)[..5], [(0, b'|'), (1, b'|'), (2, b'|'), (3, b'|'), (0, 32)]);
    saved.index.remove(JOB);
    saved.commit();
    assert_eq!(saved.disk_bytes(), 0);
}
