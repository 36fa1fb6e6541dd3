//! S3's settings and credentials, from where the AWS CLI takes them.

mod credentials;
mod settings;

use std::env;

pub use credentials::Credentials;
pub use settings::Settings;

/// The starts of the names of variables that AWS's library reads for itself.
const READ_BY_THE_LIBRARY: [&str; 5] =
    ["AWS_CONTAINER_", "AWS_EC2_METADATA_", "AWS_ENDPOINT_URL", "AWS_ROLE_", "AWS_WEB_IDENTITY_"];

/// Compose files and charts set a variable to nothing when they mean to leave it out. AWS's library would take that
/// for a value, and cannot be given another environment. To be called before the process has a second thread.
pub fn unset_empty_variables() {
    for (name, value) in env::vars_os() {
        let is_read = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if value.as_encoded_bytes().trim_ascii().is_empty() && READ_BY_THE_LIBRARY.iter().any(is_read) {
            #[allow(unsafe_code, reason = "unsetenv is safe while no other thread reads the environment")]
            unsafe {
                env::remove_var(name);
            }
        }
    }
}
