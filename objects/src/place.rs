//! Keys in buckets, and the single requests that can be made about them.

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gangway_common::plan::split_object_uri;
use gangway_common::questions::ObjectVersion;
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt, PutPayload};

use crate::bucket::{Bucket, Store};
use crate::listing::Page;

/// A key in a bucket: an object, or a folder of them.
#[derive(Clone)]
pub struct Place {
    bucket: Arc<Bucket>,
    /// One from a listing may be of a form that no request can name.
    key: String,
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
        Ok(Place { bucket: Bucket::open(bucket)?, key: key.trim_end_matches('/').into() })
    }

    pub fn join(&self, name: &str) -> Place {
        self.at(if self.key.is_empty() { name.into() } else { format!("{}/{name}", self.key) })
    }

    pub(crate) fn at(&self, key: String) -> Place {
        Place { bucket: self.bucket.clone(), key }
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    pub(crate) fn is_azure(&self) -> bool {
        self.bucket.is_azure()
    }

    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }

    /// Makes a request about this key, with as many tries as it deserves.
    pub(crate) async fn call<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        request: impl Fn(Arc<dyn Store>, Path) -> F,
    ) -> io::Result<T> {
        let Some(path) = Path::parse(&self.key).ok().filter(|path| path.as_ref() == self.key) else {
            return Err(io::Error::new(
                io::ErrorKind::InvalidFilename,
                format!(
                    "the key {:?} cannot be used: it has an empty part, `.`, `..` or a control character",
                    self.key
                ),
            ));
        };
        self.bucket.call(|store| request(store, path.clone())).await
    }

    /// The version that the object has now.
    pub(crate) async fn version(&self) -> io::Result<ObjectVersion> {
        let ObjectMeta { size, e_tag, version, .. } =
            self.call(|store, key| async move { store.head(&key).await }).await?;
        // That is the version of every object in a bucket that keeps none.
        let id = version.filter(|id| id != "null");
        Ok(ObjectVersion { size, e_tag, id })
    }

    pub async fn read(&self) -> io::Result<Bytes> {
        self.get(GetOptions::default()).await
    }

    pub async fn read_range(&self, range: Range<u64>) -> io::Result<Bytes> {
        self.get(GetOptions { range: Some(range.into()), ..GetOptions::default() }).await
    }

    pub(crate) async fn get(&self, options: GetOptions) -> io::Result<Bytes> {
        let options = &options;
        self.call(|store, key| async move { store.get_opts(&key, options.clone()).await?.bytes().await })
            .await
    }

    pub async fn write(&self, bytes: Bytes) -> io::Result<()> {
        self.put(bytes.into()).await
    }

    pub(crate) async fn put(&self, payload: PutPayload) -> io::Result<()> {
        let payload = &payload;
        self.call(|store, key| async move { store.put(&key, payload.clone()).await.map(drop) }).await
    }

    /// It is no error if there is no such object.
    pub async fn remove(&self) -> io::Result<()> {
        unless_absent(self.call(|store, key| async move { store.delete(&key).await }).await)
    }

    /// The objects and folders right below it.
    pub async fn children(&self) -> io::Result<Vec<Listed>> {
        self.list("", false).try_collect().await
    }

    /// What is right below it and has a name that begins with `start`. If `deep`, the objects within those folders
    /// take their place.
    pub fn list(&self, start: &str, deep: bool) -> BoxStream<'static, io::Result<Listed>> {
        // S3's directory buckets list only whole folders.
        let start = if self.bucket.uri().ends_with("--x-s3") { "" } else { start };
        let next_page = move |(prefix, token): (Place, Option<Option<String>>)| async move {
            let Some(token) = token else { return io::Result::Ok(None) };
            let (listed, next) = prefix.page(deep, token).await?;
            Ok(Some((futures::stream::iter(listed).map(Ok), (prefix, next.map(Some)))))
        };
        futures::stream::try_unfold((self.join(start), Some(None)), next_page).try_flatten().boxed()
    }

    /// Some of what has a key that begins with this one, and the token for the rest.
    async fn page(&self, deep: bool, token: Option<String>) -> io::Result<(Vec<Listed>, Option<String>)> {
        let delimiter = (!deep).then_some("/".into());
        let options =
            &PaginatedListOptions { delimiter, page_token: token, ..PaginatedListOptions::default() };
        let prefix = Some(self.key.as_str()).filter(|key| !key.is_empty());
        let page =
            self.bucket.call(|store| async move { store.list_paginated(prefix, options.clone()).await });
        let (Page { keys, next }, mut listed) = (page.await?.into(), Vec::new());
        for (key, size) in keys {
            // Consoles mark a folder with an empty object of its name. Azure's is listed without its slash.
            let place = self.at(key.strip_suffix('/').unwrap_or(&key).into());
            let is_absent = |error: io::Error| error.kind() == io::ErrorKind::NotFound;
            let is_folder = key.ends_with('/')
                || size == 0 && self.is_azure() && place.version().await.is_err_and(is_absent);
            if place.key.starts_with(&self.key) {
                listed.push(Listed { place, size: (!is_folder).then_some(size) });
            }
        }
        Ok((listed, next))
    }
}

/// How many small requests are worth having in flight together.
pub const AT_ONCE: usize = 32;

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.bucket.uri(), self.key)
    }
}

pub fn unless_absent(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
