//! Gets one file from a URI or from the scheduler, and checks that it is what was asked for.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::plan::{RemoteFile, is_object_uri};
use gangway_common::{Digest, Hashing};
use gangway_objects::{Pinned, Place, web};
use gangway_proto::executor::DownloadRequest;
use gangway_proto::executor::control_client::ControlClient;
use gangway_proto::transport::{self, Connection};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, RETRY_AFTER};
use tokio::sync::mpsc;
use tokio_util::io::ReaderStream;
use url::Url;

use super::Tree;
use crate::off_loop::off_loop;
use crate::work_dir::WorkDir;

/// The name of the file in a download's folder.
pub const FILE: &str = "file";
const SILENCE: Duration = Duration::from_secs(60);
/// After a fault that may pass.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

type Body = BoxStream<'static, io::Result<Bytes>>;

pub struct Downloader {
    work_dir: Arc<WorkDir>,
    scheduler: Mutex<Option<Connection>>,
    http: OnceLock<io::Result<reqwest::Client>>,
}

pub struct Download {
    pub tree: Tree,
    pub bytes: u64,
    pub digest: Digest,
}

/// An answer that may pass, and how long its server has asked to be left alone.
#[derive(Debug, thiserror::Error)]
#[error("{answered}")]
struct Busy {
    answered: String,
    pause: Duration,
}

impl Downloader {
    pub fn new(work_dir: Arc<WorkDir>) -> Self {
        Downloader { work_dir, scheduler: Mutex::default(), http: OnceLock::new() }
    }

    pub fn use_scheduler(&self, connection: Connection) {
        *self.scheduler.lock() = Some(connection);
    }

    pub(super) async fn fetch(&self, remote: &RemoteFile) -> io::Result<Download> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let error = match self.fetch_once(remote).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => error,
                result => return result,
            };
            // The scheduler's absence is no fault of the task's, however long it lasts.
            let patient = matches!(remote, RemoteFile::Upload(..)).then_some(PAUSES[1]);
            let asked = error.get_ref().and_then(|cause| cause.downcast_ref()).map(|busy: &Busy| busy.pause);
            tokio::time::sleep(pauses.next().or(patient).ok_or(error)?.max(asked.unwrap_or_default())).await;
        }
    }

    async fn fetch_once(&self, remote: &RemoteFile) -> io::Result<Download> {
        let body = match remote {
            RemoteFile::Upload(_, digest) => self.open_upload(*digest).await?,
            RemoteFile::Uri(uri, _) if is_object_uri(uri) => {
                Pinned::latest(Place::parse(uri)?).await?.stream()
            }
            RemoteFile::Uri(uri, expected) => match Url::parse(uri).map_err(io::Error::other)? {
                url if url.scheme() == "file" => open_file(&url).await?,
                url => self.open_http(url, expected.is_some()).await?,
            },
        };
        let download = self.save(body).await?;
        match remote.digest().filter(|&expected| expected != download.digest) {
            None => Ok(download),
            Some(expected) => {
                let head = crate::compression::head(&File::open(download.tree.root().join(FILE))?)?;
                let cause =
                    if is_html(&head) { "it is an HTML page" } else { "it has changed, or is another file" };
                Err(io::Error::other(format!(
                    "{cause}: its SHA-256 is {}, and not {expected}",
                    download.digest
                )))
            }
        }
    }

    async fn save(&self, mut body: Body) -> io::Result<Download> {
        let (work_dir, (chunks, mut received)) = (self.work_dir.clone(), mpsc::channel::<Bytes>(16));
        let write = off_loop(move || {
            let (tree, mut bytes) = (work_dir.make(|| Tree::new_in(&work_dir.cache))?, 0);
            let mut file = Hashing::new(
                File::options().write(true).create_new(true).mode(0o755).open(tree.root().join(FILE))?,
            );
            while let Some(chunk) = received.blocking_recv() {
                bytes += chunk.len() as u64;
                check_size(bytes, &work_dir)?;
                file.write_all(&chunk)?;
            }
            Ok(Download { tree, bytes, digest: file.finish().1 })
        });
        let read = async move {
            while let Some(chunk) = body.try_next().await?
                && chunks.send(chunk).await.is_ok()
            {}
            Ok(())
        };
        tokio::try_join!(read, write).map(|((), download)| download)
    }

    async fn open_upload(&self, digest: Digest) -> io::Result<Body> {
        let describe = |status: tonic::Status| match status.code() {
            tonic::Code::NotFound | tonic::Code::DataLoss => io::Error::other(status.message().to_owned()),
            _ => passing(transport::describe(&status)),
        };
        let connection =
            self.scheduler.lock().clone().ok_or_else(|| passing("there is no connection".into()))?;
        let request = DownloadRequest { sha256: digest.to_string() };
        let frames = ControlClient::new(connection).download(request).await.map_err(describe)?.into_inner();
        Ok(frames.map_ok(|frame| frame.payload).map_err(describe).boxed())
    }

    async fn open_http(&self, url: Url, has_digest: bool) -> io::Result<Body> {
        let client = self
            .http
            .get_or_init(http_client)
            .as_ref()
            .map_err(|error| io::Error::other(transport::root_cause(error)))?;
        let name = url.path().to_lowercase();
        // With no such header, a server may choose any encoding.
        let response = client.get(url).header(ACCEPT_ENCODING, "identity").send().await.map_err(|error| {
            let cause = web::cause(error);
            if web::cause_may_pass(&cause) { passing(cause) } else { io::Error::other(cause) }
        })?;
        let header =
            |name| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let (status, answered) = (response.status(), format!("the server answered {}", response.status()));
        if web::status_may_pass(status) {
            let pause = Duration::from_secs(header(RETRY_AFTER).parse().unwrap_or(0)).min(SILENCE);
            return Err(io::Error::new(io::ErrorKind::ConnectionAborted, Busy { answered, pause }));
        } else if status != reqwest::StatusCode::OK {
            return Err(io::Error::other(answered));
        }
        check_size(response.content_length().unwrap_or(0), &self.work_dir)?;
        let expects_no_page = !has_digest && !name.ends_with(".html") && !name.ends_with(".htm");
        // Some servers say this of any `.gz` file, whose bytes are then the ones wanted.
        let encoding = header(CONTENT_ENCODING).to_lowercase();
        let is_encoded = ["gzip", "x-gzip"].contains(&&*encoding) && !name.ends_with("gz");
        let is_wanted_so = has_digest || name.ends_with(".br") || name.ends_with("zst");
        if ["br", "compress", "deflate", "zstd"].contains(&&*encoding) && !is_wanted_so {
            return Err(io::Error::other(format!(
                "the server has encoded it with {encoding}, though asked not to"
            )));
        }
        let step = move |(mut response, first): (reqwest::Response, bool)| async move {
            match response
                .chunk()
                .await
                .map_err(|error| passing(format!("the download was cut off: {}", web::cause(error))))?
            {
                Some(chunk) if first && expects_no_page && is_html(&chunk) => Err(io::Error::other(
                    "it is an HTML page, such as a login or a preview; link to the file itself",
                )),
                chunk => Ok(chunk.map(|chunk| (chunk, (response, false)))),
            }
        };
        let body = futures::stream::try_unfold((response, true), step).boxed();
        Ok(if is_encoded { gunzip(body) } else { body })
    }
}

fn gunzip(body: Body) -> Body {
    let mut decoder = flate2::write::MultiGzDecoder::new(Vec::new());
    let decode = move |chunk: io::Result<Option<Bytes>>| {
        match chunk? {
            Some(chunk) => decoder.write_all(&chunk)?,
            None => decoder.try_finish()?,
        }
        Ok(std::mem::take(decoder.get_mut()).into())
    };
    body.map_ok(Some).chain(futures::stream::iter([Ok(None)])).map(decode).boxed()
}

async fn open_file(url: &Url) -> io::Result<Body> {
    let path = url.to_file_path().map_err(|()| io::ErrorKind::InvalidInput)?;
    if !tokio::fs::metadata(&path).await?.is_file() {
        return Err(io::Error::other(
            "it is not a file; a folder can be given as a plain path, and is then uploaded",
        ));
    }
    Ok(ReaderStream::with_capacity(tokio::fs::File::open(path).await?, 1 << 20).boxed())
}

fn http_client() -> io::Result<reqwest::Client> {
    web::client(None)?.connect_timeout(SILENCE / 4).read_timeout(SILENCE).build().map_err(io::Error::other)
}

fn check_size(bytes: u64, work_dir: &WorkDir) -> io::Result<()> {
    if bytes > work_dir.cache_size {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {} (--cache-size)",
            ByteSize(work_dir.cache_size)
        )));
    }
    Ok(())
}

fn is_html(head: &[u8]) -> bool {
    let head = head.strip_prefix(crate::records::BYTE_ORDER_MARK).unwrap_or(head).trim_ascii_start();
    let begins = |tag: &[u8]| head.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag));
    begins(b"<!doctype html") || begins(b"<html") || begins(b"<head")
}

/// A fault after which another try may do better.
fn passing(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, cause)
}
