//! SHA-256 digests, by which artifacts and uploads are named.

use std::str::FromStr;
use std::{fmt, io};

use ring::digest::{Context, SHA256};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Digest(#[serde(with = "hex")] pub [u8; 32]);

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Digest, String> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim().trim_start_matches("sha256:"), &mut bytes)
            .map_err(|_| format!("`{text:.80}` is not a SHA-256, which has 64 hexadecimal digits"))?;
        Ok(Digest(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// Passes bytes on to a writer, and gives their digest.
pub struct Hashing<W> {
    writer: W,
    context: Context,
}

impl<W> Hashing<W> {
    pub fn new(writer: W) -> Self {
        Hashing { writer, context: Context::new(&SHA256) }
    }

    pub fn finish(self) -> (W, Digest) {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(self.context.finish().as_ref());
        (self.writer, Digest(bytes))
    }
}

impl<W: io::Write> io::Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).inspect(|&written| self.context.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

impl Digest {
    pub fn of_all(reader: impl std::io::Read) -> std::io::Result<Digest> {
        let mut hashing = Hashing::new(std::io::sink());
        std::io::copy(&mut std::io::BufReader::with_capacity(1 << 20, reader), &mut hashing)?;
        Ok(hashing.finish().1)
    }
}
