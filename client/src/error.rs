//! What can go wrong with a call.

use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadAccess(String),
    #[error("cannot reach the scheduler at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("cannot upload {name}: {cause}")]
    Unreadable { name: String, cause: String },
    /// The scheduler answered, and said no.
    #[error("{}", .0.message())]
    Refused(Status),
}
