//! Tells a server that refuses from one that is only away.

use std::fmt;

use tokio_postgres::error::SqlState;

/// A fault that waiting would not mend.
#[derive(Debug)]
pub struct Refusal(pub(super) String);

impl Refusal {
    pub fn is(error: &anyhow::Error) -> bool {
        // Those classes are for broken connections, lack of resources, and a server that starts or stops.
        error.is::<Refusal>()
            || code(error).is_some_and(|code| !["08", "53", "57"].contains(&&code.code()[..2]))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

pub fn code(error: &anyhow::Error) -> Option<&SqlState> {
    error.downcast_ref::<tokio_postgres::Error>()?.code()
}
