//! Writes an object of any size in bounded memory. It appears whole, or not at all.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{MultipartId, ObjectStoreExt, PutPayloadMut};
use tokio_util::task::AbortOnDropHandle;

use crate::{Place, TRANSFERS, describe};

/// Starts the name of anything in a folder that a writer has not finished.
pub const UNFINISHED: &str = ".gangway-unfinished-";
/// Parts grow by this much every [`PARTS_OF_A_SIZE`], so that the 10,000 which S3 allows hold about 800 GiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_OF_A_SIZE: usize = 500;
const PARTS_IN_FLIGHT: usize = 2;

/// Dropping it before it is finished takes back what it has sent.
pub struct Upload {
    folder: Place,
    target: Place,
    buffer: PutPayloadMut,
    /// With the object that records it, for whoever has to clean up after a crash.
    multipart: Option<(MultipartId, Place)>,
    sending: VecDeque<AbortOnDropHandle<io::Result<PartId>>>,
    sent: Vec<PartId>,
}

impl Upload {
    pub fn new(folder: Place, name: &str) -> Upload {
        let (target, buffer) = (folder.join(name), PutPayloadMut::new().with_block_size(256 << 10));
        Upload { folder, target, buffer, multipart: None, sending: VecDeque::new(), sent: Vec::new() }
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let part_bytes = PART_BYTES * (1 + (self.sent.len() + self.sending.len()) / PARTS_OF_A_SIZE);
            let room = part_bytes - self.buffer.content_length();
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.buffer.extend_from_slice(now);
            if now.len() == room {
                self.send_part().await?;
            }
            bytes = later;
        }
        Ok(())
    }

    async fn send_part(&mut self) -> io::Result<()> {
        let id = match &self.multipart {
            Some((id, _)) => id.clone(),
            None => self.begin().await?,
        };
        self.settle(PARTS_IN_FLIGHT - 1).await?;
        let (target, index) = (self.target.clone(), self.sent.len() + self.sending.len());
        let part =
            std::mem::replace(&mut self.buffer, PutPayloadMut::new().with_block_size(256 << 10)).freeze();
        let send =
            async move { target.store.put_part(&target.key, &id, index, part).await.map_err(describe) };
        self.sending.push_back(AbortOnDropHandle::new(TRANSFERS.spawn(send)));
        Ok(())
    }

    async fn begin(&mut self) -> io::Result<MultipartId> {
        let id = self.target.store.create_multipart(&self.target.key).await.map_err(describe)?;
        let marker = self.folder.join(&format!("{UNFINISHED}{}", gangway_proto::access::random_id()));
        self.multipart = Some((id.clone(), marker.clone()));
        marker.write(serde_json::to_vec(&(self.target.key.as_ref(), &id))?.into()).await.map(|()| id)
    }

    async fn settle(&mut self, leave: usize) -> io::Result<()> {
        while self.sending.len() > leave
            && let Some(part) = self.sending.pop_front()
        {
            self.sent.push(part.await??);
        }
        Ok(())
    }

    /// Sends all that can be sent without making the object appear. Nothing may be written afterwards.
    pub async fn flush(&mut self) -> io::Result<()> {
        if self.multipart.is_some() && !self.buffer.is_empty() {
            self.send_part().await?;
        }
        self.settle(0).await
    }

    pub async fn finish(mut self) -> io::Result<()> {
        self.flush().await?;
        let Place { store, key, .. } = self.target.clone();
        let Some((id, marker)) = self.multipart.clone() else {
            return store
                .put(&key, std::mem::take(&mut self.buffer).freeze())
                .await
                .map(drop)
                .map_err(describe);
        };
        store.complete_multipart(&key, &id, std::mem::take(&mut self.sent)).await.map_err(describe)?;
        self.multipart = None;
        _ = marker.remove().await;
        Ok(())
    }

    /// Takes back the upload that an [`UNFINISHED`] object records.
    pub(crate) async fn abandon(marker: &Place) -> io::Result<()> {
        let record: Bytes = marker.read().await?;
        if let Ok((key, id)) = serde_json::from_slice::<(String, MultipartId)>(&record) {
            abort(&marker.at(Path::parse(key).map_err(io::Error::other)?), &id).await?;
        }
        marker.remove().await
    }
}

async fn abort(target: &Place, id: &MultipartId) -> io::Result<()> {
    match target.store.abort_multipart(&target.key, id).await.map_err(describe) {
        Err(error)
            if error.kind() == io::ErrorKind::NotFound || error.to_string().contains("NoSuchUpload") =>
        {
            Ok(())
        }
        aborted => aborted,
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.sending.clear();
        if let (Some((id, marker)), target) = (self.multipart.take(), self.target.clone()) {
            TRANSFERS.spawn(async move {
                abort(&target, &id).await?;
                marker.remove().await
            });
        }
    }
}
