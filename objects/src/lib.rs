//! Object storage: S3 and its kind, Google Cloud Storage and Azure Blob Storage.

mod aws;
mod buckets;
mod reader;
mod upload;

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::plan::split_object_uri;
use gangway_common::questions::ObjectVersion;
use gangway_proto::transport::root_cause;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStoreExt};
use tokio::runtime::{Builder, Runtime};

pub use object_store::coalesce_ranges;
pub use reader::Pinned;
pub use upload::{UNFINISHED, Upload};

/// Bulk transfers run here, so that their hashing and encryption hold up no event loop.
static TRANSFERS: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let runtime =
        Builder::new_multi_thread().worker_threads(threads).thread_name("objects").enable_all().build();
    runtime.expect("the system has threads to spare")
});

/// For code that is off the event loop.
pub fn wait<T>(work: impl Future<Output = T>) -> T {
    TRANSFERS.block_on(work)
}

/// A key in a bucket: an object, or a folder of them.
#[derive(Clone)]
pub struct Place {
    store: Arc<dyn buckets::Store>,
    /// With its scheme.
    bucket: Arc<str>,
    key: Path,
}

/// What a listing says of an object, or of a folder.
pub struct Listed {
    pub place: Place,
    /// `None` for a folder.
    pub size: Option<u64>,
}

impl Place {
    /// Credentials and settings come from this process's environment.
    pub fn parse(uri: &str) -> io::Result<Place> {
        let (bucket, key) = split_object_uri(uri).map_err(io::Error::other)?;
        let key = Path::parse(key).map_err(io::Error::other)?;
        Ok(Place { store: buckets::open(bucket)?, bucket: bucket.into(), key })
    }

    pub fn join(&self, name: &str) -> Place {
        self.at(self.key.parts().chain(name.split('/').map(Into::into)).collect())
    }

    fn at(&self, key: Path) -> Place {
        Place { key, ..self.clone() }
    }

    pub fn name(&self) -> &str {
        self.key.filename().unwrap_or_default()
    }

    /// The object as it is now.
    pub async fn pin(self) -> io::Result<Pinned> {
        let ObjectMeta { size, e_tag, version, .. } = self.store.head(&self.key).await.map_err(describe)?;
        // That is the version of every object in a bucket that keeps none.
        let id = version.filter(|id| id != "null");
        Ok(Pinned { place: self, version: ObjectVersion { size, e_tag, id } })
    }

    pub async fn read(&self) -> io::Result<Bytes> {
        self.get(GetOptions::default()).await
    }

    pub async fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        self.get(GetOptions { range: Some(range.into()), ..GetOptions::default() }).await
    }

    async fn get(&self, options: GetOptions) -> io::Result<Bytes> {
        self.store.get_opts(&self.key, options).await.map_err(describe)?.bytes().await.map_err(describe)
    }

    pub async fn write(&self, bytes: Bytes) -> io::Result<()> {
        self.store.put(&self.key, bytes.into()).await.map(drop).map_err(describe)
    }

    /// It is no error if there is no such object.
    pub async fn remove(&self) -> io::Result<()> {
        match self.store.delete(&self.key).await {
            Err(Error::NotFound { .. }) => Ok(()),
            removed => removed.map_err(describe),
        }
    }

    /// Removes it, and if it records an unfinished upload, that too.
    pub async fn discard(&self) -> io::Result<()> {
        if self.name().starts_with(UNFINISHED) { Upload::abandon(self).await } else { self.remove().await }
    }

    pub async fn remove_all_below(&self) -> io::Result<()> {
        let remove = async |listed: Listed| listed.place.discard().await;
        self.all_below().try_for_each_concurrent(AT_ONCE, remove).await
    }

    /// The objects and folders right below it.
    pub async fn children(&self) -> io::Result<Vec<Listed>> {
        let found = self.store.list_with_delimiter(Some(&self.key)).await.map_err(describe)?;
        let objects = found.objects.into_iter().map(|object| (object.location, Some(object.size)));
        let all = objects.chain(found.common_prefixes.into_iter().map(|folder| (folder, None)));
        // Consoles mark a folder with an empty object of its name.
        Ok(all
            .filter(|(key, _)| *key != self.key)
            .map(|(key, size)| Listed { place: self.at(key), size })
            .collect())
    }

    /// The objects at any depth.
    pub fn all_below(&self) -> BoxStream<'static, io::Result<Listed>> {
        let place = self.clone();
        let listed =
            move |object: ObjectMeta| Listed { place: place.at(object.location), size: Some(object.size) };
        self.store.list(Some(&self.key)).map_ok(listed).map_err(describe).boxed()
    }
}

/// How many small requests are worth having in flight together.
pub const AT_ONCE: usize = 32;

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.bucket, self.key)
    }
}

const CHECK: &str =
    "check the bucket's name, and that process's variables, such as AWS_ENDPOINT_URL and AWS_ACCESS_KEY_ID";

/// Keeps only the code of a store's answer, since the rest can quote the request's credentials.
fn describe(error: Error) -> io::Error {
    let cause = root_cause(&error);
    let code = cause.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
    let code = code.map(|(code, _)| format!(" ({code})")).unwrap_or_default();
    let cause = cause.split(['<', '{']).next().unwrap_or_default().trim_end_matches([':', ' ', '\n']);
    match error {
        Error::NotFound { .. } => {
            io::Error::new(io::ErrorKind::NotFound, format!("there is no such object{code}"))
        }
        Error::InvalidPath { .. } => {
            io::Error::other(format!("a key in that folder cannot be used: {}", cause.escape_debug()))
        }
        Error::Precondition { .. } => io::Error::other(gangway_common::questions::CHANGED),
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("the store refuses this machine's credentials{code}; {CHECK}"),
        ),
        _ => io::Error::other(format!("the store failed: {cause}{code}; {CHECK}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_quotes_credentials_is_cut_to_its_code() {
        let answer =
            "400 Bad Request: <?xml?><Error><Code>ExpiredToken</Code><Token-0>secret</Token-0></Error>";
        let error = describe(Error::Generic { store: "S3", source: answer.into() });
        assert_eq!(error.to_string(), format!("the store failed: 400 Bad Request (ExpiredToken); {CHECK}"));
    }
}
