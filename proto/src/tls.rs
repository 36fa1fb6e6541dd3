//! What both ends of a TLS connection go by.

use std::time::Duration;

use rustls::crypto::CryptoProvider;

/// The name in the scheduler's certificate, whatever address it is reached at.
pub const SCHEDULER_NAME: &str = "scheduler.gangway.internal";
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[allow(deprecated, reason = "ring lacks post-quantum ciphers, but builds with no system package")]
pub fn ciphers() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// To be called before a library sets up TLS to another system.
pub fn install_ciphers() {
    _ = ciphers().install_default();
}
