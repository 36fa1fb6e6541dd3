//! Access files: where a scheduler is, how to recognize it, and the token that it accepts.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// `HOST:PORT`, or with standby schedulers a list of those, separated by commas.
    pub address: String,
    /// The cluster's CA certificate, in PEM.
    pub ca: String,
    pub token: String,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("cannot read the access file {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    // The parser's own message can quote the file, and so the token.
    #[error("{0} is not an access file (line {1}): it should be JSON with `address`, `ca` and `token`")]
    Malformed(PathBuf, usize),
}

impl Access {
    /// Opens the dashboard and the metrics, and nothing else. It follows from the client token, and changes with it.
    pub fn view_token(&self) -> String {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, self.token.as_bytes());
        hex::encode(ring::hmac::sign(&key, b"view"))
    }

    pub fn addresses(&self) -> impl Iterator<Item = &str> {
        self.address.split(',').map(str::trim)
    }

    pub fn has_standbys(&self) -> bool {
        self.addresses().count() > 1
    }

    pub fn load(path: &Path) -> Result<Access, AccessError> {
        let text =
            std::fs::read_to_string(path).map_err(|error| AccessError::Unreadable(path.into(), error))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| AccessError::Malformed(path.into(), error.line()))
    }
}

/// 256 random bits, as text.
pub fn random_token() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}

/// Random text for a name that no other will have.
pub fn random_id() -> String {
    random_token()[..16].to_owned()
}

/// Leaves the token out, so that it cannot reach a log.
impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").field("address", &self.address).finish_non_exhaustive()
    }
}
