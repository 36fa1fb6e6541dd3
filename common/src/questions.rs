//! What only an executor can find out or do for a stage, since it takes the files that tasks see.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::Digest;
use crate::plan::RemoteFile;

/// In the order in which they are asked. Each can depend on the answers before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// What the URIs of `artifacts` hold now. Every task then gets just that.
    Artifacts,
    /// The items of `each`.
    Items,
    /// The files of `input`.
    Input,
    /// Make the `output` folder ready.
    Output,
    /// Every task has succeeded, so write the manifest of `output`.
    Manifest,
}

#[derive(Clone, Debug)]
pub enum Answer {
    Artifacts(Arc<[Digest]>),
    Items(Arc<[String]>),
    Input(Arc<Input>),
    /// With the claim that it has left in the folder.
    Output(Arc<str>),
    Manifest,
}

impl Answer {
    /// About how much memory its list of items or files takes.
    pub fn list_bytes(&self) -> usize {
        let name = |file: &InputFile| match &file.origin {
            Origin::Path { path, .. } | Origin::Artifact(path) => path.len(),
            Origin::Fetched(RemoteFile::Uri(name, _) | RemoteFile::Upload(name, _))
            | Origin::Object(name, _) => name.len(),
        };
        match self {
            Answer::Items(items) => items.iter().map(|item| size_of::<String>() + item.len()).sum(),
            Answer::Input(input) => {
                let files = input.files.iter().map(|file| size_of::<InputFile>() + name(file));
                files.sum::<usize>() + input.header.len() + 16 * input.starts.len()
            }
            Answer::Artifacts(_) | Answer::Output(_) | Answer::Manifest => 0,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Input {
    pub files: Vec<InputFile>,
    /// Tasks get equal shares of the files' bytes. Where that would have one begin inside a file that can
    /// be read only from its start, this has the offset of its first record, after decompression.
    pub starts: BTreeMap<u32, u64>,
    /// For CSV: the header, which every task gets.
    pub header: Vec<u8>,
}

/// A file as it was when its stage's `input` was resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct InputFile {
    pub origin: Origin,
    pub size: u64,
    pub compression: Option<Compression>,
}

/// Paths are bytes, since they need not be UTF-8.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Path {
        path: Vec<u8>,
        modified_nanos: i64,
    },
    /// Relative to the folder in which the task runs, among its artifacts.
    Artifact(Vec<u8>),
    Fetched(RemoteFile),
    Object(String, ObjectVersion),
}

/// Why a file cannot be read as it was.
pub const CHANGED: &str =
    "it has changed since `input` was resolved; to read it as it is now, submit the job again";

#[derive(Clone, Debug, PartialEq)]
pub struct ObjectVersion {
    pub size: u64,
    pub e_tag: Option<String>,
    /// If the bucket keeps versions.
    pub id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}
