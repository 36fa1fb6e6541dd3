//! The messages of an executor's session.
//!
//! They carry the core's own types, so that no second copy of them has to be kept in step.

use std::time::Duration;

use gangway_common::ExecutorId;
use gangway_common::protocol::{Hello, Order, Report};
use serde::{Deserialize, Serialize};

/// The metadata key under which an executor gives [`VERSION`]. It is checked before any frame is read.
pub const VERSION_KEY: &str = "gangway-version";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// From an executor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    /// `public_key` is an ECDSA P-256 key, for the executor's certificate.
    Hello { hello: Box<Hello>, public_key: Vec<u8> },
    /// Reports numbered from `first`.
    Reports { first: u64, reports: Vec<Report> },
    /// Holds a time on the executor's own clock.
    Heartbeat(Duration),
}

/// From the scheduler, which sends them in lists.
#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    /// The orders that bring the executor up to date follow in the same list.
    Welcome {
        id: ExecutorId,
        reports: u64,
        certificate: String,
        timeout: Duration,
    },
    Order(Order),
    /// The reports up to this number need not be kept any longer.
    Committed(u64),
    /// Returns a heartbeat: the executor will not be given up until its timeout after that time.
    Heard(Duration),
    /// The address of every scheduler that may lead.
    Schedulers(Vec<String>),
}
