//! What the variables and the files in `~/.aws` say, as they are at one moment.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use aws_config::profile::ProfileSet;
use aws_runtime::env_config::EnvConfigValue;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};
use futures::FutureExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use url::Url;

pub struct Settings {
    /// Trimmed, and without those that are empty.
    variables: HashMap<String, String>,
    files: EnvConfigFiles,
    profiles: ProfileSet,
}

impl Settings {
    pub fn read() -> io::Result<Settings> {
        let variables: HashMap<_, _> = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.to_str()?.trim().to_owned())))
            .filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty())
            .collect();
        let read = |variable: &str, usual: &str| {
            read_file(&expand_home(variables.get(variable).map_or(usual, String::as_str)))
        };
        let config = read("AWS_CONFIG_FILE", "~/.aws/config")?;
        let credentials = read("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")?;
        Settings::new(variables, config, credentials)
    }

    fn new(variables: HashMap<String, String>, config: String, credentials: String) -> io::Result<Settings> {
        let files = EnvConfigFiles::builder()
            .with_contents(EnvConfigFileKind::Config, config)
            .with_contents(EnvConfigFileKind::Credentials, credentials)
            .build();
        let named = variables.get("AWS_PROFILE").or(variables.get("AWS_DEFAULT_PROFILE"));
        let profiles = parse(&files, named.map_or("default", String::as_str))?;
        let settings = Settings { variables, files, profiles };
        let (name, has) = (settings.profile(), |name| settings.variables.contains_key(name));
        // Otherwise the search would go on, and might end with another's rights.
        let fault = match (has("AWS_ACCESS_KEY_ID"), has("AWS_SECRET_ACCESS_KEY")) {
            (true, false) => "AWS_ACCESS_KEY_ID is set, and AWS_SECRET_ACCESS_KEY is not".into(),
            (false, _) if name != "default" && settings.profiles.get_profile(name).is_none() => {
                format!("there is no AWS profile `{name}`")
            }
            _ => return Ok(settings),
        };
        Err(io::Error::other(fault))
    }

    pub fn files(&self) -> EnvConfigFiles {
        self.files.clone()
    }

    pub fn profile(&self) -> &str {
        self.profiles.selected_profile()
    }

    fn get(&self, variable: &str, key: &str) -> Option<&str> {
        let value = self.variables.get(variable).map(String::as_str).or_else(|| self.profiles.get(key));
        value.filter(|value| !value.is_empty())
    }

    fn is_on(&self, variable: &str, key: &str) -> bool {
        self.get(variable, key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn ca_bundle(&self) -> Option<PathBuf> {
        self.get("AWS_CA_BUNDLE", "ca_bundle").map(expand_home)
    }

    /// Where to ask first. A bucket that is elsewhere says so.
    pub fn region(&self) -> io::Result<String> {
        let named = self.variables.get("AWS_REGION").map(String::as_str);
        match named.or_else(|| self.get("AWS_DEFAULT_REGION", "region")).unwrap_or("us-east-1") {
            region if crate::fault::is_region(region) => Ok(region.into()),
            _ => Err(io::Error::other("AWS_REGION, or the profile's `region`, is not a region's name")),
        }
    }

    fn endpoint(&self) -> io::Result<Option<Url>> {
        if self.is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls") {
            return Ok(None);
        }
        let variables = Env::from(self.variables.clone());
        let setting = EnvConfigValue::new().env("AWS_ENDPOINT_URL").profile("endpoint_url").service_id("S3");
        let found = setting.load(&variables, Some(&self.profiles)).map(|(value, _)| value.into_owned());
        let found = found.filter(|value| !value.is_empty()).or(self.variables.get("AWS_ENDPOINT").cloned());
        let Some(value) = found else { return Ok(None) };
        match Url::parse(&value) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) && value.contains("://") => Ok(Some(url)),
            _ => Err(io::Error::other(
                "AWS_ENDPOINT_URL, or the profile's `endpoint_url`, must start with http:// or https://",
            )),
        }
    }

    /// Whether the profile's `s3` section has this line.
    fn s3_has(&self, key: &str, value: &str) -> bool {
        let mut lines =
            self.profiles.get("s3").unwrap_or_default().lines().filter_map(|line| line.split_once('='));
        lines.any(|(name, given)| name.trim() == key && given.trim().eq_ignore_ascii_case(value))
    }

    /// A builder that lacks only credentials and a way to send requests.
    pub fn builder(&self, bucket: &str, region: &str) -> io::Result<AmazonS3Builder> {
        // Plain HTTP is used only if the endpoint asks for it.
        let mut builder = AmazonS3Builder::new().with_allow_http(true);
        // object_store has variables of its own, such as AWS_SERVER_SIDE_ENCRYPTION.
        for (name, value) in &self.variables {
            match name.to_lowercase().parse() {
                Ok(AmazonS3ConfigKey::Endpoint | AmazonS3ConfigKey::S3Endpoint) | Err(_) => {}
                Ok(key) => builder = builder.with_config(key, value),
            }
        }
        // One object is deleted at a time, and not every store has the call for many.
        builder = builder.with_bucket_name(bucket).with_region(region).with_disable_bulk_delete(true);
        let is_fips = self.is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint");
        let is_dual = self.is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint")
            || self.s3_has("use_dualstack_endpoint", "true");
        let is_chinese = region.starts_with("cn-");
        let (mut url, in_host) = match self.endpoint()? {
            Some(url) => (url, false),
            None if is_fips || is_dual || is_chinese => {
                let text = |is_wanted, text| if is_wanted { text } else { "" };
                let (fips, dual) = (text(is_fips, "-fips"), text(is_dual, ".dualstack"));
                let url = format!("https://s3{fips}{dual}.{region}.amazonaws.com{}", text(is_chinese, ".cn"));
                (Url::parse(&url).map_err(io::Error::other)?, is_fips)
            }
            None if self.s3_has("addressing_style", "virtual") => {
                return Ok(builder.with_virtual_hosted_style_request(true));
            }
            None => return Ok(builder),
        };
        if let Some(domain) = url.domain().filter(|_| in_host || self.s3_has("addressing_style", "virtual")) {
            url.set_host(Some(&format!("{bucket}.{domain}"))).map_err(io::Error::other)?;
            builder = builder.with_virtual_hosted_style_request(true);
        }
        Ok(builder.with_endpoint(url.as_str().trim_end_matches('/')))
    }
}

fn expand_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").and_then(|rest| Some(dirs::home_dir()?.join(rest))).unwrap_or_else(|| path.into())
}

/// The library would pass over a file that it cannot read, and stumble on a byte order mark.
fn read_file(path: &Path) -> io::Result<String> {
    let read = || {
        let text = fs::read_to_string(path)?.trim_start_matches('\u{feff}').to_owned();
        let alone = EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Credentials, &text).build();
        parse(&alone, "default").map(|_| text)
    };
    let text = if path.is_file() { read() } else { Ok(String::new()) };
    text.map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
}

fn parse(files: &EnvConfigFiles, profile: &str) -> io::Result<ProfileSet> {
    let (disk, variables) = (Fs::real(), Env::real());
    // It has the text already, so it never waits.
    let parsed = aws_config::profile::load(&disk, &variables, files, Some(profile.to_owned().into()));
    parsed.now_or_never().ok_or(io::ErrorKind::WouldBlock)?.map_err(|error| {
        let cause = gangway_proto::transport::root_cause(&error);
        io::Error::other(cause.split_whitespace().collect::<Vec<_>>().join(" "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(variables: &[(&str, &str)], config: &str) -> Result<String, String> {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let builder = Settings::new(variables, config.into(), String::new())
            .and_then(|settings| settings.builder("b", &settings.region()?))
            .map_err(|error| error.to_string())?;
        Ok(builder.get_config_value(&AmazonS3ConfigKey::Endpoint).unwrap_or_default())
    }

    #[test]
    fn the_endpoint_is_the_one_that_the_aws_cli_would_take() {
        let config = "[default]\nendpoint_url = http://all\nservices = own\n\
            [services own]\ns3 =\n  endpoint_url = http://s3:9000/";
        let (for_all, for_s3) =
            (("AWS_ENDPOINT_URL", "http://env"), ("AWS_ENDPOINT_URL_S3", "http://env-s3"));
        for (variables, config, expected) in [
            (&[][..], config, "http://s3:9000"),
            (&[for_all], config, "http://env"),
            (&[for_all, for_s3], config, "http://env-s3"),
            (&[for_s3, ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "TRUE")], config, ""),
            (&[for_all], "[default]\ns3 =\n  addressing_style = virtual", "http://b.env"),
            (&[("AWS_REGION", "cn-north-1")], "", "https://s3.cn-north-1.amazonaws.com.cn"),
            (&[], "[default]\nuse_fips_endpoint = true", "https://b.s3-fips.us-east-1.amazonaws.com"),
        ] {
            assert_eq!(endpoint(variables, config).unwrap(), expected);
        }
    }

    #[test]
    fn unfit_settings_are_refused_by_name() {
        for unfit in ["127.0.0.1:9000", "store:9000", "http://a b"] {
            assert!(
                endpoint(&[("AWS_ENDPOINT_URL", unfit)], "").unwrap_err().starts_with("AWS_ENDPOINT_URL")
            );
        }
        assert!(endpoint(&[("AWS_REGION", "a/b")], "").unwrap_err().starts_with("AWS_REGION"));
        assert!(endpoint(&[("AWS_PROFILE", "typo")], "").unwrap_err().contains("`typo`"));
        assert!(endpoint(&[("AWS_ACCESS_KEY_ID", "k")], "").unwrap_err().contains("AWS_SECRET_ACCESS_KEY"));
    }
}
