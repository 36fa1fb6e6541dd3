//! What executors have found out for a stage, in postcard.

use std::collections::BTreeMap;
use std::sync::Arc;

use gangway_common::questions;
use serde::{Deserialize, Serialize};

use super::convert::{Stores, stores_enum, stores_struct};
use super::ids::Digest;
use super::plan::RemoteFile;

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Artifacts(Vec<Digest>),
    Items(Arc<[String]>),
    Input(Input),
    Output(Arc<str>),
    Manifest,
}
stores_enum! {
    Answer, questions::Answer { Artifacts(digests), Items(items), Input(input), Output(claim), Manifest }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Input {
    pub files: Vec<InputFile>,
    pub starts: BTreeMap<u32, u64>,
    pub header: Vec<u8>,
}
stores_struct!(Input, questions::Input { files, starts, header });

#[derive(Serialize, Deserialize)]
pub struct InputFile {
    pub origin: Origin,
    pub size: u64,
    pub compression: Option<Compression>,
}
stores_struct!(InputFile, questions::InputFile { origin, size, compression });

#[derive(Serialize, Deserialize)]
pub enum Origin {
    Path { path: Vec<u8>, modified_nanos: i64 },
    Artifact(Vec<u8>),
    Fetched(RemoteFile),
    Object(String, ObjectVersion),
}
stores_enum! {
    Origin, questions::Origin { Path { path, modified_nanos }, Artifact(path), Fetched(file), Object(uri, version) }
}

#[derive(Serialize, Deserialize)]
pub struct ObjectVersion {
    size: u64,
    e_tag: Option<String>,
    id: Option<String>,
}
stores_struct!(ObjectVersion, questions::ObjectVersion { size, e_tag, id });

#[derive(Serialize, Deserialize)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}
stores_enum!(Compression, questions::Compression { Gzip, Zstd, Xz, Bzip2 });
