//! The layout of a run: a few megabytes of one task's output, for one reading stage.
//!
//! First comes a table: where each partition begins, a check of that and of the next bound, and so on, up to
//! where the last one ends. Then come the partitions, cut into blocks that each end in a checksum. Checksums
//! are seeded with their file and their place in it, so bytes that belong elsewhere do not pass either.

use std::io;
use std::ops::Range;

use bytes::{Buf, Bytes};
use gangway_proto::executor::{Piece, Run};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::files::damaged;

const DATA_BYTES: usize = 256 << 10;
const CHECKSUM_BYTES: usize = size_of::<u64>();
/// A whole block. The last of a partition can be shorter.
pub const BLOCK_BYTES: u64 = (DATA_BYTES + CHECKSUM_BYTES) as u64;
const BOUND_BYTES: usize = size_of::<u32>();
const ENTRY_BYTES: usize = 2 * BOUND_BYTES;

/// `pieces` must be in order of their readers.
pub fn encode(run: Run, pieces: &[Piece]) -> Vec<u8> {
    let mut sizes = vec![0; run.partitions as usize];
    pieces.iter().for_each(|piece| sizes[piece.reader() as usize] += piece.data.len());
    let (mut table, mut start) = (Vec::new(), sizes.len() * ENTRY_BYTES + BOUND_BYTES);
    for (partition, size) in (0..).zip(sizes) {
        let end = start + size + size.div_ceil(DATA_BYTES) * CHECKSUM_BYTES;
        table.extend((start as u32).to_le_bytes());
        table.extend(check_of_bounds(run, partition, start as u32, end as u32).to_le_bytes());
        start = end;
    }
    let mut bytes = Vec::with_capacity(start);
    bytes.extend(table);
    bytes.extend((start as u32).to_le_bytes());
    for partition in pieces.chunk_by(|one, next| one.reader() == next.reader()) {
        let mut block = bytes.len();
        for mut data in partition.iter().map(|piece| &piece.data[..]) {
            while let Some((fits, rest)) = data.split_at_checked(block + DATA_BYTES - bytes.len()) {
                bytes.extend_from_slice(fits);
                seal(&mut bytes, block, run.seed ^ (run.offset + block as u64));
                (block, data) = (bytes.len(), rest);
            }
            bytes.extend_from_slice(data);
        }
        if bytes.len() > block {
            seal(&mut bytes, block, run.seed ^ (run.offset + block as u64));
        }
    }
    bytes
}

/// Adds the checksum of the bytes from `start` on.
pub fn seal(bytes: &mut Vec<u8>, start: usize, seed: u64) {
    let checksum = xxh3_64_with_seed(&bytes[start..], seed);
    bytes.extend(checksum.to_le_bytes());
}

/// Checks what was sealed, and takes its checksum off.
pub fn unseal(mut bytes: Bytes, seed: u64) -> io::Result<Bytes> {
    let data = bytes.split_to(bytes.len().saturating_sub(CHECKSUM_BYTES));
    if bytes[..] == xxh3_64_with_seed(&data, seed).to_le_bytes() { Ok(data) } else { Err(damaged()) }
}

fn check_of_bounds(run: Run, partition: u32, start: u32, end: u32) -> u32 {
    let bounds = u64::from(start) << 32 | u64::from(end);
    xxh3_64_with_seed(&bounds.to_le_bytes(), run.seed ^ entry(run, partition).start) as u32
}

/// Where in the file the table has the partition's bounds.
pub fn entry(run: Run, partition: u32) -> Range<u64> {
    let start = run.offset + u64::from(partition) * ENTRY_BYTES as u64;
    start..start + (ENTRY_BYTES + BOUND_BYTES) as u64
}

/// Where in the file the partition's blocks are, given the bytes of its [`entry`].
pub fn bounds(run: Run, partition: u32, mut entry: Bytes) -> io::Result<Range<u64>> {
    let mut next = || entry.try_get_u32_le().map_err(|_| damaged());
    let (start, check, end) = (next()?, next()?, next()?);
    if check != check_of_bounds(run, partition, start, end) {
        return Err(damaged());
    }
    Ok(run.offset + u64::from(start)..run.offset + u64::from(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: Run = Run { outlet: 0, partitions: 4, offset: 0, seed: 7 };

    fn read(file: &Bytes, partition: u32) -> io::Result<Vec<u8>> {
        let part = |range: Range<u64>| file.slice(range.start as usize..range.end as usize);
        let (blocks, mut data) = (bounds(RUN, partition, part(entry(RUN, partition)))?, Vec::new());
        for start in blocks.clone().step_by(BLOCK_BYTES as usize) {
            data.extend(unseal(part(start..blocks.end.min(start + BLOCK_BYTES)), RUN.seed ^ start)?);
        }
        Ok(data)
    }

    fn piece(reader: u32, len: usize) -> Piece {
        Piece { reader: Some(reader), data: vec![reader as u8 + 1; len].into(), partial: false }
    }

    #[test]
    fn partitions_come_back_whatever_their_length() {
        let pieces = [piece(0, DATA_BYTES), piece(2, 5), piece(2, 2 * DATA_BYTES), piece(3, 0), piece(3, 1)];
        let file = encode(RUN, &pieces).into();
        for (partition, len) in [(0, DATA_BYTES), (1, 0), (2, 2 * DATA_BYTES + 5), (3, 1)] {
            assert!(read(&file, partition).unwrap() == piece(partition, len).data);
        }
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        let whole = encode(RUN, &[piece(0, 3), piece(2, 40)]);
        for bit in 0..whole.len() * 8 {
            let mut file = whole.clone();
            file[bit / 8] ^= 1 << (bit % 8);
            let file = file.into();
            assert!((0..RUN.partitions).any(|partition| read(&file, partition).is_err()), "bit {bit}");
        }
    }
}
