//! The questions that the scheduler puts to an executor, and their answers.

use std::sync::Arc;

use gangway_common::StageId;
use gangway_common::questions::{Answer, Compression, Input, InputFile, ObjectVersion, Origin, Question};

use super::basics::{
    Result, Unreadable, enum_numbers, known, read_all, read_digest, write_all, write_digest,
};
use crate::executor::answer::Kind;
use crate::executor::input_file::{self, Local, Object};
use crate::executor::{self as wire, Digests, Nothing, Strings};

enum_numbers!(write_question, read_question, "a question", Question = wire::Question {
    Artifacts = Artifacts, Items = Items, Input = Input, Output = Output, Manifest = Manifest
});
enum_numbers!(write_compression, read_compression, "a file's compression", Compression = input_file::Compression {
    Gzip = Gzip, Zstd = Zstd, Xz = Xz, Bzip2 = Bzip2
});

pub(super) fn write_ask(stage: StageId, question: Question) -> wire::Ask {
    wire::Ask { stage: stage.0, question: write_question(question) }
}

pub(super) fn read_ask(wire::Ask { stage, question }: wire::Ask) -> Result<(StageId, Question)> {
    Ok((StageId(stage), read_question(question)?))
}

impl From<&Answer> for wire::Answer {
    fn from(answer: &Answer) -> Self {
        let kind = match answer {
            Answer::Artifacts(digests) => {
                Kind::Artifacts(Digests { sha256: digests.iter().map(write_digest).collect() })
            }
            Answer::Items(items) => Kind::Items(Strings { values: items.to_vec() }),
            Answer::Input(input) => {
                let Input { files, starts, header } = &**input;
                Kind::Input(wire::Input {
                    files: write_all(files),
                    starts: starts.clone(),
                    header: header.clone().into(),
                })
            }
            Answer::Output(claim) => Kind::Output(claim.to_string()),
            Answer::Manifest => Kind::Manifest(Nothing {}),
        };
        wire::Answer { kind: Some(kind) }
    }
}

impl TryFrom<wire::Answer> for Answer {
    type Error = Unreadable;

    fn try_from(wire::Answer { kind }: wire::Answer) -> Result<Self> {
        Ok(match known(kind, "an answer's kind")? {
            Kind::Artifacts(Digests { sha256 }) => {
                Answer::Artifacts(sha256.into_iter().map(read_digest).collect::<Result<_>>()?)
            }
            Kind::Items(Strings { values }) => Answer::Items(values.into()),
            Kind::Input(wire::Input { files, starts, header }) => {
                Answer::Input(Arc::new(Input { files: read_all(files)?, starts, header: header.into() }))
            }
            Kind::Output(claim) => Answer::Output(claim.into()),
            Kind::Manifest(Nothing {}) => Answer::Manifest,
        })
    }
}

impl From<&InputFile> for wire::InputFile {
    fn from(InputFile { origin, size, compression }: &InputFile) -> Self {
        let origin = match origin {
            Origin::Path { path, modified_nanos } => input_file::Origin::Local(Local {
                path: path.clone().into(),
                modified_nanos: *modified_nanos,
            }),
            Origin::Artifact(path) => input_file::Origin::Artifact(path.clone().into()),
            Origin::Fetched(file) => input_file::Origin::Fetched(file.into()),
            Origin::Object(uri, ObjectVersion { size, e_tag, id }) => input_file::Origin::Object(Object {
                uri: uri.clone(),
                size: *size,
                e_tag: e_tag.clone(),
                version: id.clone(),
            }),
        };
        wire::InputFile { size: *size, compression: compression.map(write_compression), origin: Some(origin) }
    }
}

impl TryFrom<wire::InputFile> for InputFile {
    type Error = Unreadable;

    fn try_from(wire::InputFile { size, compression, origin }: wire::InputFile) -> Result<Self> {
        let origin = match known(origin, "the origin of an input file")? {
            input_file::Origin::Local(Local { path, modified_nanos }) => {
                Origin::Path { path: path.into(), modified_nanos }
            }
            input_file::Origin::Artifact(path) => Origin::Artifact(path.into()),
            input_file::Origin::Fetched(file) => Origin::Fetched(file.try_into()?),
            input_file::Origin::Object(Object { uri, size, e_tag, version }) => {
                Origin::Object(uri, ObjectVersion { size, e_tag, id: version })
            }
        };
        Ok(InputFile { origin, size, compression: compression.map(read_compression).transpose()? })
    }
}
