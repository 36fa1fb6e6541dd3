//! S3's settings and credentials, from where the AWS CLI takes them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, io};

use ini::Ini;
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use url::Url;

pub fn builder() -> io::Result<AmazonS3Builder> {
    let has_keys =
        |builder: &AmazonS3Builder| builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_some();
    let from_env = AmazonS3Builder::from_env();
    let keys_in_env = has_keys(&from_env);
    // Plain HTTP is used only if the endpoint asks for it.
    let builder = tidied(with_profile(from_env)?)?.with_allow_http(true);
    Ok(if has_keys(&builder) && !keys_in_env { builder.with_credentials(Arc::new(Profile)) } else { builder })
}

/// Reads the keys for each request, since tools renew them in the file while an executor runs.
#[derive(Debug)]
struct Profile;

#[async_trait::async_trait]
impl CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let profile = with_profile(AmazonS3Builder::new()).and_then(tidied);
        let profile =
            profile.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        let value = |key| profile.get_config_value(&key);
        Ok(Arc::new(AwsCredential {
            key_id: value(AmazonS3ConfigKey::AccessKeyId).unwrap_or_default(),
            secret_key: value(AmazonS3ConfigKey::SecretAccessKey).unwrap_or_default(),
            token: value(AmazonS3ConfigKey::Token),
        }))
    }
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
