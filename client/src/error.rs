//! What can go wrong with a call.

use gangway_proto::v1;
use tonic::Status;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadAccess(String),
    #[error("cannot reach the scheduler at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("cannot upload {name}: {cause}")]
    Unreadable { name: String, cause: String },
    /// The output that was read is not all that the job would have had.
    #[error("job {} did not succeed: {}", .0.id, .0.error.as_deref().unwrap_or("it was cancelled"))]
    JobFailed(Box<v1::Job>),
    /// The scheduler answered, and said no.
    #[error("{}", .0.message())]
    Refused(Status),
}
