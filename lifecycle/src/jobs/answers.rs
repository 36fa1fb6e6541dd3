//! What executors have found out about one stage's files.

use std::sync::Arc;

use gangway_common::Digest;
use gangway_common::plan::Stage;
use gangway_common::questions::{Answer, Input, Origin, Question};

#[derive(Default)]
pub(crate) struct Answers {
    artifacts: Option<Arc<[Digest]>>,
    items: Option<Arc<[String]>>,
    /// Whether the items are to be found again, and must come out the same.
    doubts_items: bool,
    input: Option<Arc<Input>>,
    claim: Option<Arc<str>>,
    /// What the last lists of items and of input took.
    items_bytes: usize,
    input_bytes: usize,
    has_manifest: bool,
    refusal: Option<String>,
}

impl Answers {
    pub fn items(&self) -> Option<&[String]> {
        self.items.as_deref()
    }

    pub fn has_manifest(&self) -> bool {
        self.has_manifest
    }

    /// Why the stage cannot run, in a job that goes on without it.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// The first question that must be answered before the stage's tasks can run.
    pub fn next_question(&self, stage: &Stage, lacks_items: bool) -> Option<Question> {
        let unpinned = || stage.artifacts.iter().any(|artifact| artifact.remote.digest().is_none());
        let questions = [
            (Question::Artifacts, self.artifacts.is_none() && unpinned()),
            (Question::Items, lacks_items || self.doubts_items),
            (Question::Input, self.input.is_none() && !stage.input.is_empty()),
            (Question::Output, self.claim.is_none() && stage.output.is_some()),
        ];
        questions.into_iter().find_map(|(question, is_open)| is_open.then_some(question))
    }

    /// What tasks need of them.
    pub fn to_tell(&self) -> impl Iterator<Item = Answer> + use<> {
        [
            self.artifacts.clone().map(Answer::Artifacts),
            self.input.clone().map(Answer::Input),
            self.claim.clone().map(Answer::Output),
        ]
        .into_iter()
        .flatten()
    }

    /// How many bytes an earlier answer of this kind took.
    pub fn bytes_replaced_by(&self, answer: &Answer) -> usize {
        match answer {
            Answer::Items(_) => self.items_bytes,
            Answer::Input(_) => self.input_bytes,
            _ => 0,
        }
    }

    /// Returns how many items there are, if this is the first that is known of them.
    pub(super) fn take(&mut self, answer: Answer) -> Option<u32> {
        let bytes = answer.list_bytes();
        match answer {
            Answer::Artifacts(digests) => self.artifacts = Some(digests),
            Answer::Input(input) => (self.input, self.input_bytes) = (Some(input), bytes),
            Answer::Output(claim) => self.claim = Some(claim),
            Answer::Manifest => self.has_manifest = true,
            Answer::Items(_) if self.doubts_items => self.doubts_items = false,
            Answer::Items(items) => {
                self.items_bytes = bytes;
                return Some(self.items.insert(items).len() as u32);
            }
        }
        None
    }

    pub(super) fn refuse(&mut self, cause: String) {
        self.refusal = Some(cause);
    }

    pub(super) fn outdate(&mut self) {
        (self.artifacts, self.input, self.doubts_items) = (None, None, self.items.is_some());
    }

    pub(super) fn outdate_manifest(&mut self) {
        self.has_manifest = false;
    }

    /// For a retry, so that files which were mended are read. Those that some task has had its cut of stay.
    pub(super) fn forget(&mut self, input_was_read: bool) {
        self.refusal = None;
        self.input.take_if(|_| !input_was_read);
        let mut files = self.input.iter().flat_map(|input| &input.files);
        self.artifacts.take_if(|_| !files.any(|file| matches!(file.origin, Origin::Artifact(_))));
    }
}
