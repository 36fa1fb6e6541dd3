//! The digest of a task's stdout, which tells whether a rerun wrote the same.
//!
//! The hash library cannot save a hash that is under way. So each block is hashed with the hash of the one before
//! as its seed, and the whole state is that seed and the start of a block.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::saved;

/// The scheduler stores digests, so a change to this makes every rerun seem to have written something else.
const BLOCK_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Digest {
    seed: u64,
    pending: Vec<u8>,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> u64 {
        let mut digest = Digest::default();
        digest.update(bytes);
        digest.finish()
    }

    pub fn update(&mut self, mut bytes: &[u8]) {
        while let Some((fits, rest)) = bytes.split_at_checked(BLOCK_BYTES - self.pending.len()) {
            let block = if self.pending.is_empty() {
                fits
            } else {
                self.pending.extend_from_slice(fits);
                &self.pending
            };
            (self.seed, bytes) = (xxh3_64_with_seed(block, self.seed), rest);
            self.pending.clear();
        }
        self.pending.extend_from_slice(bytes);
    }

    pub fn finish(&self) -> u64 {
        xxh3_64_with_seed(&self.pending, self.seed)
    }

    pub fn save(&self) -> saved::Digest {
        let Digest { seed, pending } = self;
        saved::Digest { seed: *seed, pending: pending.clone() }
    }

    pub fn restore(saved::Digest { seed, pending }: saved::Digest) -> Digest {
        Digest { seed, pending }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_depends_on_every_byte_and_not_on_chunks_or_restarts() {
        let mut bytes: Vec<u8> = (0..3 * BLOCK_BYTES).map(|at| (at % 251) as u8).collect();
        let whole = Digest::of(&bytes);
        for size in [1000, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1, 2 * BLOCK_BYTES + 5] {
            let feed = |mut digest: Digest, chunk| {
                digest.update(chunk);
                Digest::restore(digest.save())
            };
            assert_eq!(bytes.chunks(size).fold(Digest::default(), feed).finish(), whole);
        }
        for at in [0, BLOCK_BYTES, bytes.len() - 1] {
            bytes[at] ^= 1;
            assert_ne!(Digest::of(&bytes), whole);
            bytes[at] ^= 1;
        }
    }
}
