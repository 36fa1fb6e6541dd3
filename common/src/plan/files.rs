//! The files that a stage fetches, and those that it leaves behind.

use std::fmt;

use serde::Serialize;
use url::Url;

use crate::Digest;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Artifact {
    pub remote: RemoteFile,
    /// Where it goes in the task's folder: the file's path, or the folder that it is unpacked into.
    pub path: String,
    pub unpack: bool,
}

/// A file that an executor has to fetch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum RemoteFile {
    /// With the digest that it must have, once that is known.
    Uri(String, Option<Digest>),
    /// The scheduler has it. The text is the submitter's name for it.
    Upload(String, Digest),
}

impl RemoteFile {
    pub fn digest(&self) -> Option<Digest> {
        match *self {
            RemoteFile::Uri(_, digest) => digest,
            RemoteFile::Upload(_, digest) => Some(digest),
        }
    }

    pub fn pinned(&self, digest: Digest) -> RemoteFile {
        match self {
            RemoteFile::Uri(uri, _) => RemoteFile::Uri(uri.clone(), Some(digest)),
            upload => upload.clone(),
        }
    }
}

/// Leaves out a URI's password and query, since those can be credentials.
impl fmt::Display for RemoteFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RemoteFile::Upload(name, _) => f.write_str(name),
            RemoteFile::Uri(uri, _) if is_object_uri(uri) => f.write_str(uri),
            RemoteFile::Uri(uri, _) => {
                let mut url = Url::parse(uri).map_err(|_| fmt::Error)?;
                (_, _) = (url.set_username(""), url.set_password(None));
                url.set_query(None);
                url.fmt(f)
            }
        }
    }
}

pub fn is_uri(text: &str) -> bool {
    text.contains("://") || text.starts_with("file:/")
}

pub const OBJECT_SCHEMES: [&str; 3] = ["s3", "gs", "az"];

pub fn is_object_uri(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| OBJECT_SCHEMES.contains(&scheme))
}

/// Gives `scheme://bucket` and the key. As with the clouds' own tools, the key is taken as it is written.
pub fn split_object_uri(uri: &str) -> Result<(&str, &str), String> {
    let (scheme, rest) = uri
        .split_once("://")
        .filter(|_| is_object_uri(uri))
        .ok_or("it must start with s3://, gs:// or az://")?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    if bucket.is_empty()
        || !bucket.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter))
    {
        // It is not quoted, since it may well be a secret.
        return Err(format!(
            "a bucket's name must follow {scheme}://; credentials and the endpoint come from the environment"
        ));
    }
    let is_odd = |part: &str| ["", ".", ".."].contains(&part) || part.contains(char::is_control);
    if !key.is_empty() && key.strip_suffix('/').unwrap_or(key).split('/').any(is_odd) {
        return Err(
            "an object's key may not have `//`, `.` or `..` as a part, nor a control character".into()
        );
    }
    Ok((&uri[..scheme.len() + "://".len() + bucket.len()], key))
}

/// Whether a file of this name is unpacked by default.
pub fn is_archive(name: &str) -> bool {
    let suffixes =
        [".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.zst", ".tzst", ".tar.bz2", ".tbz2", ".zip"];
    suffixes.iter().any(|suffix| name.to_lowercase().ends_with(suffix))
}

/// Where a stage's results go.
#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub folder: String,
    pub overwrite: bool,
}

/// The items of a stage that has a task for each.
#[derive(Clone, Debug, PartialEq)]
pub enum Each {
    List(Vec<String>),
    Glob(Vec<String>),
    Lines(String),
}
