//! Object storage: S3 and its kind, Google Cloud Storage and Azure Blob Storage.

mod aws;
mod bucket;
mod fault;
mod listing;
mod place;
mod reader;
mod sender;
mod transfers;
mod upload;
pub mod web;

pub use aws::unset_empty_variables;
pub use object_store::coalesce_ranges;
pub use place::{AT_ONCE, Listed, Place};
pub use reader::Pinned;
pub use transfers::wait;
pub use upload::{UNFINISHED, Upload, UploadProgress, discard, discard_all_below, finish_aborts};
