//! Why a request to a store failed, and whether to try it again.

use std::error::Error as _;
use std::io;

use gangway_proto::transport::root_cause;
use http::{HeaderMap, StatusCode};
use object_store::Error;
use object_store::client::{HttpError, HttpErrorKind};

use crate::web;

pub const REGION_HEADER: &str = "x-amz-bucket-region";
const CHECK: &str =
    "check the bucket's name, and that process's variables, such as AWS_ENDPOINT_URL and AWS_ACCESS_KEY_ID";
/// These may pass, whatever status they come with.
const PASSING_CODES: [&str; 12] = [
    "BadDigest",
    "BandwidthLimitExceeded",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "PriorRequestNotComplete",
    "RequestLimitExceeded",
    "RequestTimeout",
    "ServiceUnavailable",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
];

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    message: String,
    pub may_pass: bool,
    /// `None` if there was no answer.
    pub status: Option<StatusCode>,
    pub code: Option<String>,
    /// Where the store says that the bucket is.
    pub region: Option<String>,
}

impl Fault {
    pub fn new(message: String, may_pass: bool) -> Fault {
        Fault { message, may_pass, status: None, code: None, region: None }
    }

    pub fn unanswered(cause: &str) -> Fault {
        match web::cause_may_pass(cause) {
            true => Fault::new(format!("the store failed: {cause}; {CHECK}"), true),
            false => Fault::new(format!("the store is not trusted: {cause}"), false),
        }
    }

    /// Keeps only the code of the answer, since the rest can quote the request's credentials.
    pub fn answered(status: StatusCode, headers: &HeaderMap, body: &str) -> Fault {
        let code = element(body, "Code");
        let region = headers.get(REGION_HEADER).and_then(|value| value.to_str().ok());
        let region = region.or_else(|| element(body, "Region")).filter(|name| is_region(name));
        let note = in_brackets(code);
        let message = match (status, region) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                format!("the store refuses this machine's credentials{note}; {CHECK}")
            }
            (_, Some(region)) if status.is_redirection() => {
                format!("the bucket is in the region {region}, which this endpoint does not serve; {CHECK}")
            }
            _ => format!("the store failed: {status}{note}; {CHECK}"),
        };
        Fault {
            message,
            may_pass: web::status_may_pass(status) || code.is_some_and(|code| PASSING_CODES.contains(&code)),
            status: Some(status),
            code: code.map(Into::into),
            region: region.map(Into::into),
        }
    }

    pub fn within(error: &Error) -> Option<&Fault> {
        std::iter::successors(error.source(), |&cause| cause.source()).find_map(|cause| cause.downcast_ref())
    }
}

impl From<Fault> for HttpError {
    /// Of a kind that object_store hands on, and does not try again by itself.
    fn from(fault: Fault) -> HttpError {
        HttpError::new(HttpErrorKind::Unknown, fault)
    }
}

pub fn is_region(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
}

/// The text of the first element of that name. A key's own `<` is escaped, so no key is taken for one.
pub fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim())
}

fn in_brackets(code: Option<&str>) -> String {
    code.map(|code| format!(" ({code})")).unwrap_or_default()
}

pub fn describe(error: Error) -> io::Error {
    if let Some(fault) = Fault::within(&error) {
        return io::Error::other(fault.clone());
    }
    let cause = root_cause(&error);
    let code = in_brackets(element(&cause, "Code"));
    let cause = cause.split(['<', '{']).next().unwrap_or_default().trim_end_matches([':', ' ', '\n']);
    match error {
        Error::NotFound { .. } => {
            io::Error::new(io::ErrorKind::NotFound, format!("there is no such object{code}"))
        }
        Error::InvalidPath { .. } => {
            io::Error::other(format!("a key in that folder cannot be used: {}", cause.escape_debug()))
        }
        Error::Precondition { .. } => io::Error::other(gangway_common::questions::CHANGED),
        _ => io::Error::other(format!("the store failed: {cause}{code}; {CHECK}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_quotes_credentials_is_cut_to_its_code() {
        let answer = "<?xml?><Error><Code>ExpiredToken</Code><Token-0>secret</Token-0></Error>";
        let fault = Fault::answered(StatusCode::BAD_REQUEST, &HeaderMap::new(), answer);
        let error = describe(Error::Generic { store: "S3", source: HttpError::from(fault).into() });
        assert_eq!(error.to_string(), format!("the store failed: 400 Bad Request (ExpiredToken); {CHECK}"));
    }
}
