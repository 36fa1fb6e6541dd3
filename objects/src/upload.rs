//! Writes an object of any size in bounded memory. It appears whole, or not at all.

use std::collections::VecDeque;
use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::multipart::PartId;
use object_store::{Attribute, Attributes, GetOptions, MultipartId, PutPayload, PutPayloadMut};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::place::{AT_ONCE, Listed, Place, unless_absent};
use crate::transfers::TRANSFERS;

/// Starts the name of anything in a folder that a writer has not finished.
pub const UNFINISHED: &str = ".gangway-unfinished-";
const MOST_PARTS: usize = 10_000;
const PARTS_IN_FLIGHT: usize = 2;
/// Metadata by which an upload knows the object that it made.
const MADE_BY: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("gangway-upload"));

/// How long a process that is ending waits for its uploads to be taken back.
const LAST_ABORTS: Duration = Duration::from_secs(3);

static ABORTS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// The first half are small and equal, since some stores refuse unequal parts. The rest are large enough for an
/// object of 800 GiB.
fn part_bytes(part: usize) -> usize {
    if part < MOST_PARTS / 2 { 8 << 20 } else { 160 << 20 }
}

/// Dropping it before it is finished takes back what it has sent.
pub struct Upload {
    folder: Place,
    target: Place,
    /// How the name of the object that records it begins.
    marker_start: String,
    buffer: PutPayloadMut,
    /// With the object that records it, for whoever has to clean up after a crash.
    multipart: Option<(MultipartId, Place)>,
    sending: VecDeque<AbortOnDropHandle<io::Result<PartId>>>,
    sent: Vec<PartId>,
}

/// What another process needs in order to go on with an upload.
pub struct UploadProgress {
    pub unsent: Vec<u8>,
    /// Its id, and the name of the object that records it.
    pub multipart: Option<(String, String)>,
    pub parts: Vec<String>,
}

impl Upload {
    pub fn new(folder: Place, name: &str) -> Upload {
        Upload {
            target: folder.join(name),
            folder,
            marker_start: UNFINISHED.into(),
            buffer: empty_buffer(),
            multipart: None,
            sending: VecDeque::new(),
            sent: Vec::new(),
        }
    }

    /// One of several attempts at the same object, of which only the highest counts.
    pub fn attempt(folder: Place, name: &str, attempt: u64) -> Upload {
        let mut upload = Upload::new(folder, name);
        // Padded, so that names sort as attempts do.
        upload.marker_start = format!("{UNFINISHED}{name}-{attempt:020}-");
        upload
    }

    /// For when no part is on its way.
    pub fn progress(&mut self) -> UploadProgress {
        let unsent = Vec::from(Bytes::from(self.take_buffer()));
        self.buffer.extend_from_slice(&unsent);
        let Upload { folder: _, target: _, marker_start: _, buffer: _, multipart, sending: _, sent } = &*self;
        let multipart = multipart.as_ref().map(|(id, marker)| (id.clone(), marker.name().to_owned()));
        UploadProgress { unsent, multipart, parts: sent.iter().map(|part| part.content_id.clone()).collect() }
    }

    /// For one that is new.
    pub fn go_on_from(&mut self, UploadProgress { unsent, multipart, parts }: UploadProgress) {
        self.buffer.extend_from_slice(&unsent);
        self.multipart = multipart.map(|(id, marker)| (id, self.folder.join(&marker)));
        self.sent = parts.into_iter().map(|content_id| PartId { content_id }).collect();
    }

    /// Takes back what lower attempts have left.
    pub async fn abandon_earlier(&self) -> io::Result<()> {
        let start = format!("{UNFINISHED}{}-", self.target.name());
        let mut markers = self.folder.list(&start, false);
        while let Some(Listed { place, .. }) = markers.try_next().await? {
            if (start.as_str()..self.marker_start.as_str()).contains(&place.name()) {
                unless_absent(abandon(&place).await)?;
            }
        }
        Ok(())
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let part = self.sent.len() + self.sending.len();
            if part == MOST_PARTS {
                return Err(io::Error::other("an object holds at most 820 GiB; use more tasks"));
            }
            let room = part_bytes(part) - self.buffer.content_length();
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
        let part = self.take_buffer();
        let send = async move {
            let (id, part) = (&id, &part);
            target.call(|store, key| async move { store.put_part(&key, id, index, part.clone()).await }).await
        };
        self.sending.push_back(AbortOnDropHandle::new(TRANSFERS.spawn(send)));
        Ok(())
    }

    fn take_buffer(&mut self) -> PutPayload {
        std::mem::replace(&mut self.buffer, empty_buffer()).freeze()
    }

    async fn begin(&mut self) -> io::Result<MultipartId> {
        let marker =
            self.folder.join(&format!("{}{}", self.marker_start, gangway_proto::access::random_id()));
        // Azure takes metadata only at the end, where it can be asked twice anyway.
        let made_by = (!self.target.is_azure()).then(|| (MADE_BY, marker.name().to_owned()));
        let attributes = &Attributes::from_iter(made_by);
        let create = self.target.call(|store, key| async move {
            store.create_multipart_opts(&key, attributes.clone().into()).await
        });
        let id = create.await?;
        self.multipart = Some((id.clone(), marker.clone()));
        marker.write(serde_json::to_vec(&(self.target.key(), &id))?.into()).await.map(|()| id)
    }

    /// Waits until at most `leave` parts are on their way.
    pub async fn settle(&mut self, leave: usize) -> io::Result<()> {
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
        let Some((id, marker)) = self.multipart.clone() else {
            let whole = self.take_buffer();
            return self.target.put(whole).await;
        };
        let (id, parts) = (&id, &self.sent);
        let join = self
            .target
            .call(|store, key| async move { store.complete_multipart(&key, id, parts.clone()).await });
        // If the answer to one try was lost, the next finds that the upload is no more.
        if let Err(error) = join.await
            && !is_made_by(&self.target, &marker).await
        {
            return Err(error);
        }
        self.multipart = None;
        _ = marker.remove().await;
        Ok(())
    }
}

/// Removes an object, and if it records an unfinished upload, that too.
pub async fn discard(place: &Place) -> io::Result<()> {
    if place.name().starts_with(UNFINISHED) { abandon(place).await } else { place.remove().await }
}

pub async fn discard_all_below(folder: &Place) -> io::Result<()> {
    let discard_one = async |listed: Listed| discard(&listed.place).await;
    folder.list("", true).try_for_each_concurrent(AT_ONCE, discard_one).await
}

/// Takes back the upload that an [`UNFINISHED`] object records.
async fn abandon(marker: &Place) -> io::Result<()> {
    let record: Bytes = marker.read().await?;
    if let Ok((key, id)) = serde_json::from_slice::<(String, MultipartId)>(&record) {
        abort(&marker.at(key), &id).await?;
    }
    marker.remove().await
}

fn empty_buffer() -> PutPayloadMut {
    PutPayloadMut::new().with_block_size(256 << 10)
}

async fn is_made_by(target: &Place, marker: &Place) -> bool {
    let head = target
        .call(|store, key| async move { store.get_opts(&key, GetOptions::new().with_head(true)).await });
    head.await
        .is_ok_and(|found| found.attributes.get(&MADE_BY).is_some_and(|name| name.as_ref() == marker.name()))
}

async fn abort(target: &Place, id: &MultipartId) -> io::Result<()> {
    match target.call(|store, key| async move { store.abort_multipart(&key, id).await }).await {
        Err(error) if error.to_string().contains("NoSuchUpload") => Ok(()),
        aborted => unless_absent(aborted),
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.sending.clear();
        if let (Some((id, marker)), target) = (self.multipart.take(), self.target.clone()) {
            TRANSFERS.spawn(ABORTS.track_future(async move {
                abort(&target, &id).await?;
                marker.remove().await
            }));
        }
    }
}

/// For a process that is about to end: lets the uploads that were dropped be taken back.
pub async fn finish_aborts() {
    ABORTS.close();
    _ = tokio::time::timeout(LAST_ABORTS, ABORTS.wait()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_equal_for_39_gib_and_hold_820() {
        let sizes = || (0..MOST_PARTS).map(part_bytes);
        assert_eq!(sizes().take_while(|&size| size == 8 << 20).sum::<usize>() >> 30, 39);
        assert_eq!(sizes().sum::<usize>() >> 30, 820);
    }
}
