//! Tasks' output and clients' uploads, where every scheduler can read them.
//!
//! Output is committed with the journal, in pieces. With an object store, a file moves there once it is whole.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::limits::UPLOAD_GRACE;
use gangway_objects::{Place, Upload, coalesce_ranges};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;
use tokio_util::io::ReaderStream;

use super::Term;
use crate::output::Extent;

/// A file's name is one of these, and then a segment's number or a digest.
pub const OUTPUT: &str = "output/";
pub const UPLOADS: &str = "uploads/";
pub(super) const PIECE_BYTES: usize = 1 << 20;
const RANGE_BYTES: u64 = 8 << 20;
/// A smaller gap between two extents is read rather than asked around.
const GAP_BYTES: u64 = 256 << 10;

/// It starts each statement that changes anything. `$1` is the term.
const FENCE: &str = "WITH fence AS (SELECT FROM gangway_leader WHERE term = $1 FOR KEY SHARE)";

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];
type Body = BoxStream<'static, anyhow::Result<Bytes>>;

#[derive(Clone)]
pub struct Files {
    pub term: Arc<Term>,
    pub objects: Option<Place>,
}

pub struct Listed {
    pub name: String,
    /// Once it is in the object store.
    pub uri: Option<String>,
}

impl Files {
    pub fn segment_name(segment: u64) -> String {
        format!("{OUTPUT}{segment}")
    }

    pub(super) async fn query(
        &self,
        statement: &str,
        parameters: Parameters<'_>,
    ) -> anyhow::Result<Vec<Row>> {
        self.term.within(async { Ok(self.term.files.query(statement, parameters).await?) }).await
    }

    /// `changes` are more parts of a `WITH`, whose parameters start at `$2`.
    pub(super) async fn change(&self, changes: &str, parameters: Parameters<'_>) -> anyhow::Result<()> {
        let parameters = [&[&self.term.number as _], parameters].concat();
        let fences = self.query(&format!("{FENCE}, {changes} SELECT FROM fence"), &parameters).await?;
        ensure!(!fences.is_empty(), "another scheduler leads");
        Ok(())
    }

    async fn read_range(&self, name: &str, range: Range<u64>) -> anyhow::Result<Bytes> {
        // One statement, so that a file which is moving is seen in one place or the other.
        let statement = "SELECT uri, start, data FROM gangway_files LEFT JOIN gangway_pieces AS pieces
            ON pieces.name = $1 AND start > $4 AND start < $3 AND start + length(data) > $2
            WHERE gangway_files.name = $1 ORDER BY start";
        let (start, end) = (range.start.cast_signed(), range.end.cast_signed());
        let mut bytes = Vec::new();
        for row in self.query(statement, &[&name, &start, &end, &(start - PIECE_BYTES as i64)]).await? {
            if let Some(uri) = row.try_get::<_, Option<&str>>(0)? {
                return Place::parse(uri)?.read_range(range).await.with_context(|| uri.to_owned());
            }
            let (Some(at), Some(piece)) =
                (row.try_get::<_, Option<i64>>(1)?, row.try_get::<_, Option<&[u8]>>(2)?)
            else {
                break;
            };
            let wanted =
                usize::try_from(start + bytes.len() as i64 - at)?..piece.len().min((end - at) as usize);
            bytes.extend_from_slice(piece.get(wanted).unwrap_or_default());
        }
        let missing =
            || std::io::Error::new(std::io::ErrorKind::InvalidData, format!("part of {name} is missing"));
        ensure!(bytes.len() as u64 == range.end - range.start, missing());
        Ok(bytes.into())
    }

    pub async fn read_output(&self, extents: &[Extent]) -> anyhow::Result<Vec<Bytes>> {
        let mut pieces = Vec::with_capacity(extents.len());
        for in_segment in extents.chunk_by(|one, next| one.segment == next.segment) {
            let name = Files::segment_name(in_segment[0].segment);
            let ranges: Vec<_> = in_segment
                .iter()
                .map(|extent| extent.offset.into()..u64::from(extent.offset + extent.len))
                .collect();
            pieces.extend(coalesce_ranges(&ranges, |range| self.read_range(&name, range), GAP_BYTES).await?);
        }
        Ok(pieces)
    }

    /// Puts off the deletion of a whole file, and returns its size if there is one.
    pub async fn renew(&self, name: &str) -> anyhow::Result<Option<u64>> {
        let statement = format!(
            "{FENCE} UPDATE gangway_files SET touched = now() FROM fence WHERE name = $2 RETURNING bytes"
        );
        let rows = self.query(&statement, &[&self.term.number, &name]).await?;
        Ok(rows
            .first()
            .map(|row| row.try_get::<_, Option<i64>>(0))
            .transpose()?
            .flatten()
            .map(i64::cast_unsigned))
    }

    pub fn read(&self, name: String, bytes: u64) -> Body {
        let files = self.clone();
        let read = move |start: u64| {
            let (files, name) = (files.clone(), name.clone());
            async move { files.read_range(&name, start..bytes.min(start + RANGE_BYTES)).await }
        };
        let cut = |range: Bytes| {
            let starts = (0..range.len()).step_by(PIECE_BYTES);
            futures::stream::iter(
                starts.map(move |start| Ok(range.slice(start..range.len().min(start + PIECE_BYTES)))),
            )
        };
        futures::stream::iter((0..bytes).step_by(RANGE_BYTES as usize))
            .then(read)
            .map_ok(cut)
            .try_flatten()
            .boxed()
    }

    pub async fn put(&self, name: &str, path: &Path) -> anyhow::Result<()> {
        let claim = "file AS (INSERT INTO gangway_files (name) SELECT $2 FROM fence ON CONFLICT (name) DO UPDATE SET touched = now())";
        self.change(claim, &[&name]).await?;
        let file = tokio::fs::File::open(path).await?;
        let bytes = file.metadata().await?.len();
        let mut body = ReaderStream::with_capacity(file, PIECE_BYTES).err_into().boxed();
        if let Some(objects) = &self.objects {
            return self.move_out(objects, name, bytes, body).await;
        }
        let (add, mut start) = (
            "piece AS (INSERT INTO gangway_pieces SELECT $2, $3, $4 FROM fence
                ON CONFLICT (name, start) DO UPDATE SET data = excluded.data)",
            0,
        );
        while let Some(piece) = body.try_next().await? {
            self.change(add, &[&name, &start, &&piece[..]]).await?;
            start += piece.len() as i64;
        }
        self.change(
            "file AS (UPDATE gangway_files SET bytes = $3 FROM fence WHERE name = $2)",
            &[&name, &start],
        )
        .await
    }

    async fn move_out(&self, objects: &Place, name: &str, bytes: u64, mut body: Body) -> anyhow::Result<()> {
        let (mut upload, uri) = (Upload::new(objects.clone(), name), objects.join(name).to_string());
        while let Some(piece) = body.try_next().await? {
            upload.write(&piece).await.with_context(|| uri.clone())?;
        }
        upload.finish().await.with_context(|| uri.clone())?;
        let changes = "file AS (UPDATE gangway_files SET bytes = $3, uri = $4 FROM fence WHERE name = $2),
            pieces AS (DELETE FROM gangway_pieces USING fence WHERE name = $2)";
        self.change(changes, &[&name, &bytes.cast_signed(), &uri]).await
    }

    pub async fn remove(&self, name: &str, uri: Option<&str>) -> anyhow::Result<()> {
        // In steps, so that the file is no longer offered while its object goes, and is not forgotten before.
        let withdraw = format!("{FENCE} UPDATE gangway_files SET bytes = NULL FROM fence
            WHERE name = $2 AND (starts_with(name, $3) OR touched < now() - make_interval(secs => $4)) RETURNING name");
        if self
            .query(&withdraw, &[&self.term.number, &name, &OUTPUT, &UPLOAD_GRACE.as_secs_f64()])
            .await?
            .is_empty()
        {
            // A client has asked for it since it was listed.
            return Ok(());
        }
        if let Some(uri) = uri {
            Place::parse(uri)?.remove().await?;
        }
        let changes = "file AS (DELETE FROM gangway_files USING fence WHERE name = $2),
            pieces AS (DELETE FROM gangway_pieces USING fence WHERE name = $2)";
        self.change(changes, &[&name]).await
    }

    /// Deletes an upload that no client has asked for in the last `unasked`.
    pub async fn remove_upload(&self, name: &str, unasked: Duration) -> anyhow::Result<()> {
        let age = format!(
            "{FENCE} UPDATE gangway_files SET touched = '-infinity' FROM fence
            WHERE name = $2 AND touched <= now() - make_interval(secs => $3) RETURNING uri"
        );
        for row in self.query(&age, &[&self.term.number, &name, &unasked.as_secs_f64()]).await? {
            self.remove(name, row.try_get(0)?).await?;
        }
        Ok(())
    }

    /// Discards the objects that the last leader was in the middle of writing.
    pub async fn discard_unfinished(&self) {
        let Some(objects) = &self.objects else { return };
        for listed in objects.children().await.into_iter().flatten() {
            if listed.place.name().starts_with(gangway_objects::UNFINISHED) {
                _ = gangway_objects::discard(&listed.place).await;
            }
        }
    }

    /// All output, and if `uploads_too` the uploads that no client has lately asked for.
    pub async fn list(&self, uploads_too: bool) -> anyhow::Result<Vec<Listed>> {
        let list = "SELECT name, uri FROM gangway_files
            WHERE starts_with(name, $1) OR $2 AND touched < now() - make_interval(secs => $3)";
        let rows = self.query(list, &[&OUTPUT, &uploads_too, &UPLOAD_GRACE.as_secs_f64()]).await?;
        rows.iter().map(|row| Ok(Listed { name: row.try_get(0)?, uri: row.try_get(1)? })).collect()
    }

    /// For a file that grows no more. It does nothing if there is no object store.
    pub async fn move_to_objects(&self, Listed { name, uri }: &Listed) -> anyhow::Result<()> {
        let (Some(objects), None) = (&self.objects, uri) else { return Ok(()) };
        let end =
            "SELECT start + length(data) FROM gangway_pieces WHERE name = $1 ORDER BY start DESC LIMIT 1";
        let Some(end) = self.query(end, &[name]).await?.pop() else { return Ok(()) };
        let bytes = end.try_get::<_, i64>(0)?.cast_unsigned();
        self.move_out(objects, name, bytes, self.read(name.clone(), bytes)).await
    }
}
