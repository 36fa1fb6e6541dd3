//! What every HTTP client that leaves the cluster has in common.

use std::io;
use std::path::Path;

use gangway_proto::transport;
use reqwest::{Certificate, ClientBuilder, StatusCode};

const UNTRUSTED: &str = "invalid peer certificate";

/// It trusts the CAs in `ca_file`, or else the system's. A machine that has none can still use plain HTTP.
pub fn client(ca_file: Option<&Path>) -> io::Result<ClientBuilder> {
    transport::install_ciphers();
    let builder = reqwest::Client::builder().user_agent(concat!("gangway/", env!("CARGO_PKG_VERSION")));
    // The address that a redirect came from can hold credentials.
    let builder = builder.referer(false);
    let Some(file) = ca_file else {
        return Ok(if system_has_cas() { builder } else { builder.tls_certs_only([]) });
    };
    let unfit =
        |cause: String| io::Error::other(format!("cannot use the CAs in {}: {cause}", file.display()));
    let text = std::fs::read(file).map_err(|error| unfit(error.to_string()))?;
    match Certificate::from_pem_bundle(&text) {
        Ok(certificates) if !certificates.is_empty() => Ok(builder.tls_certs_only(certificates)),
        _ => Err(unfit("it holds no certificate in PEM form".into())),
    }
}

fn system_has_cas() -> bool {
    !rustls_native_certs::load_native_certs().certs.is_empty()
}

/// In words, and without the URL, which can hold credentials.
pub fn cause(error: reqwest::Error) -> String {
    let cause = transport::root_cause(&error.without_url());
    if !cause.starts_with(UNTRUSTED) || !cause.contains("UnknownIssuer") {
        return cause;
    }
    match system_has_cas() {
        true => {
            format!("{cause}; no CA that is trusted here has signed it, so name its own in SSL_CERT_FILE")
        }
        false => format!(
            "{cause}; this machine has no CA certificates: install `ca-certificates`, or set SSL_CERT_FILE"
        ),
    }
}

/// Whether another try may end otherwise than with this [`cause`].
pub fn cause_may_pass(cause: &str) -> bool {
    !cause.starts_with(UNTRUSTED)
}

pub fn status_may_pass(status: StatusCode) -> bool {
    status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED
        || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
}
