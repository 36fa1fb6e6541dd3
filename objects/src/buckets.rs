//! One client for each bucket, set up as the cloud's own tools would be.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use ini::Ini;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use parking_lot::Mutex;
use url::Url;

/// How long one request is tried again while the store is away or failing.
const PATIENCE: Duration = Duration::from_secs(60);

pub trait Store: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Store for T {}

static OPEN: Mutex<BTreeMap<String, Arc<dyn Store>>> = Mutex::new(BTreeMap::new());

pub fn open(bucket: &str) -> io::Result<Arc<dyn Store>> {
    let mut open = OPEN.lock();
    if let Some(store) = open.get(bucket) {
        return Ok(store.clone());
    }
    gangway_proto::transport::install_ciphers();
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(3), ..BackoffConfig::default() };
    let retry = RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: PATIENCE };
    let store: Arc<dyn Store> = if bucket.starts_with("gs:") {
        Arc::new(GoogleCloudStorageBuilder::from_env().with_url(bucket).with_retry(retry).build()?)
    } else if bucket.starts_with("az:") {
        Arc::new(MicrosoftAzureBuilder::from_env().with_url(bucket).with_retry(retry).build()?)
    } else {
        // Plain HTTP is used only if the endpoint asks for it.
        Arc::new(
            tidied(with_profile(AmazonS3Builder::from_env())?)?
                .with_allow_http(true)
                .with_url(bucket)
                .with_retry(retry)
                .build()?,
        )
    };
    open.insert(bucket.into(), store.clone());
    Ok(store)
}

/// Fills in what the environment leaves open from the AWS CLI's files, which object_store does not read.
fn with_profile(mut builder: AmazonS3Builder) -> io::Result<AmazonS3Builder> {
    let named = env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty());
    let name = named.as_deref().unwrap_or("default");
    let mut profile = section("AWS_CONFIG_FILE", "config", name)?;
    profile.extend(section("AWS_SHARED_CREDENTIALS_FILE", "credentials", name)?);
    let mut wanted =
        vec![("region", AmazonS3ConfigKey::Region), ("endpoint_url", AmazonS3ConfigKey::Endpoint)];
    if builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_none() {
        if named.is_some() && !profile.contains_key("aws_access_key_id") || profile.contains_key("role_arn") {
            return Err(io::Error::other(format!(
                "the AWS profile `{name}` has no keys of its own; `aws configure export-credentials --format env` gives some"
            )));
        }
        wanted.extend([
            ("aws_access_key_id", AmazonS3ConfigKey::AccessKeyId),
            ("aws_secret_access_key", AmazonS3ConfigKey::SecretAccessKey),
            ("aws_session_token", AmazonS3ConfigKey::Token),
        ]);
    }
    for (setting, key) in wanted {
        if let (None, Some(value)) = (builder.get_config_value(&key), profile.remove(setting)) {
            builder = builder.with_config(key, value);
        }
    }
    Ok(builder)
}

/// object_store panics on a value that no request can hold, as one from a file with its newline is.
fn tidied(mut builder: AmazonS3Builder) -> io::Result<AmazonS3Builder> {
    use AmazonS3ConfigKey::{AccessKeyId, Endpoint, Region, S3Endpoint, SecretAccessKey, Token};
    let variables = [
        (Endpoint, "AWS_ENDPOINT_URL"),
        (S3Endpoint, "AWS_ENDPOINT_URL_S3"),
        (Region, "AWS_REGION"),
        (AccessKeyId, "AWS_ACCESS_KEY_ID"),
        (SecretAccessKey, "AWS_SECRET_ACCESS_KEY"),
        (Token, "AWS_SESSION_TOKEN"),
    ];
    for (key, variable) in variables {
        let Some(value) = builder.get_config_value(&key).map(|value| value.trim().to_owned()) else {
            continue;
        };
        let is_url = || {
            Url::parse(&value).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
                && value.contains("://")
        };
        let fault = match key {
            Endpoint | S3Endpoint if !is_url() => "must start with http:// or https://",
            Region if !value.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-') => {
                "is not a region's name"
            }
            _ if !value.chars().all(|letter| letter.is_ascii_graphic()) => {
                "has a space or a character that is not ASCII"
            }
            _ => {
                builder = builder.with_config(key, value);
                continue;
            }
        };
        return Err(io::Error::other(format!("{variable} {fault}")));
    }
    Ok(builder)
}

fn section(variable: &str, file: &str, profile: &str) -> io::Result<BTreeMap<String, String>> {
    let path =
        env::var_os(variable).map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".aws").join(file)));
    let Some(path) = path.filter(|path| path.is_file()) else { return Ok(BTreeMap::new()) };
    // The parser's own message can quote a key.
    let ini = Ini::load_from_file_noescape(&path)
        .map_err(|_| io::Error::other(format!("{} cannot be read as an INI file", path.display())))?;
    let sections = [profile.to_owned(), format!("profile {profile}")].map(|name| ini.section(Some(name)));
    Ok(sections
        .into_iter()
        .flatten()
        .flatten()
        .map(|(key, value)| (key.to_lowercase(), value.to_owned()))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_trimmed_or_refused_by_name() {
        let endpoint =
            |value| tidied(AmazonS3Builder::new().with_endpoint(value)).map_err(|error| error.to_string());
        let trimmed =
            endpoint("http://store:9000 \n").unwrap().get_config_value(&AmazonS3ConfigKey::Endpoint);
        assert_eq!(trimmed.unwrap(), "http://store:9000");
        for unfit in ["127.0.0.1:9000", "store:9000", "", "http://a b"] {
            assert!(endpoint(unfit).unwrap_err().starts_with("AWS_ENDPOINT_URL "));
        }
    }
}
