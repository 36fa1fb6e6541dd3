//! The keys that sign requests. AWS's library finds them, and they are kept until they are old or refused.

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io};

use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Settings;
use crate::fault::Fault;
use crate::transfers::TRANSFERS;
use crate::web;

/// Keys are renewed this long before they expire, and those with no expiry are looked up this often.
const MARGIN: Duration = Duration::from_secs(300);
const AFTER_A_FAILURE: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);

static SHARED: LazyLock<Arc<Credentials>> = LazyLock::new(Arc::default);

#[derive(Default)]
pub struct Credentials {
    found: Mutex<Option<Found>>,
}

struct Found {
    keys: Result<Arc<AwsCredential>, Fault>,
    at: Instant,
    renew_at: Instant,
    expires: Option<Instant>,
}

impl Credentials {
    /// All buckets have the same.
    pub fn shared() -> Arc<Credentials> {
        SHARED.clone()
    }

    /// The store has refused a request that was begun at `asked`. Tools renew keys in the file at any time.
    pub async fn doubt(&self, asked: Instant) {
        if let Some(found) = self.found.lock().await.as_mut().filter(|found| found.at < asked) {
            found.renew_at = asked;
        }
    }

    async fn keys(&self) -> Result<Arc<AwsCredential>, Fault> {
        let asked = Instant::now();
        let mut found = self.found.lock().await;
        // Those that waited for a search share its result, even a failure.
        if let Some(found) = found.as_ref().filter(|found| asked < found.renew_at) {
            return found.keys.clone();
        }
        // In a task of its own, since the library panics on some settings, such as an empty `endpoint_url`.
        let searched = timeout(SEARCH_TIMEOUT, AbortOnDropHandle::new(TRANSFERS.spawn(search()))).await;
        let searched = match searched {
            Ok(ended) => ended.unwrap_or_else(|panic| Err(io::Error::other(panic))),
            Err(_) => Err(io::Error::other("their source does not answer")),
        };
        let at = Instant::now();
        let renewed = match (searched, found.take()) {
            (Ok((keys, expires)), _) => {
                let life = expires.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
                let renew_at = at + life.map_or(MARGIN, |life| life - MARGIN.min(life / 2));
                Found { keys: Ok(Arc::new(keys)), at, renew_at, expires: life.map(|life| at + life) }
            }
            // The old keys serve while they last.
            (Err(_), Some(old)) if old.keys.is_ok() && old.expires.is_some_and(|end| at < end) => {
                let soon = at + AFTER_A_FAILURE;
                Found { at, renew_at: old.expires.map_or(soon, |end| end.min(soon)), ..old }
            }
            (Err(error), old) => {
                // A source that has given keys before is probably away for a moment.
                let may_pass = old.is_some_and(|old| old.keys.map_or_else(|fault| fault.may_pass, |_| true));
                let fault = Fault::new(format!("cannot get AWS credentials: {error}"), may_pass);
                Found { keys: Err(fault), at, renew_at: at, expires: None }
            }
        };
        found.insert(renewed).keys.clone()
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

#[async_trait::async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.keys().await.map_err(|fault| object_store::Error::Generic { store: "S3", source: fault.into() })
    }
}

/// Reads the files anew. Returns the keys, and when they expire.
async fn search() -> io::Result<(AwsCredential, Option<SystemTime>)> {
    let settings = Settings::read()?;
    let client = web::client(settings.ca_bundle().as_deref())?.build().map_err(io::Error::other)?;
    let http = http_client_fn(move |wishes, _| {
        // The instance's metadata service is given little time, since most machines have none.
        let timeout = wishes.connect_timeout().zip(wishes.read_timeout()).map(|(one, other)| one + other);
        SharedHttpConnector::new(Connector {
            client: client.clone(),
            timeout: timeout.unwrap_or(REQUEST_TIMEOUT),
        })
    });
    let config = aws_config::defaults(BehaviorVersion::latest())
        .http_client(http)
        .profile_files(settings.files())
        .profile_name(settings.profile())
        .region(Region::new(settings.region()?));
    let provider = config.load().await.credentials_provider().ok_or(io::ErrorKind::NotFound)?;
    let found = provider.provide_credentials().await.map_err(explain)?;
    // object_store panics on a value that no request can hold.
    let tidy = |value: &str| match value.trim() {
        value if value.chars().all(|letter| letter.is_ascii_graphic()) => Ok(value.to_owned()),
        _ => Err(io::Error::other("a key or the session token has a space or a character that is not ASCII")),
    };
    let keys = AwsCredential {
        key_id: tidy(found.access_key_id())?,
        secret_key: tidy(found.secret_access_key())?,
        token: found.session_token().filter(|token| !token.is_empty()).map(tidy).transpose()?,
    };
    Ok((keys, found.expiry()))
}

fn explain(error: CredentialsError) -> io::Error {
    if let CredentialsError::CredentialsNotLoaded(_) = error {
        return io::Error::other(
            "this machine has none; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
        );
    }
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let mut causes: Vec<_> =
        causes.filter(|cause| !cause.is::<CredentialsError>()).map(ToString::to_string).collect();
    causes.dedup();
    io::Error::other(if causes.is_empty() { error.to_string() } else { causes.join(": ") })
}

/// Sends the library's requests, so that it needs no TLS of its own.
#[derive(Debug, Clone)]
struct Connector {
    client: reqwest::Client,
    timeout: Duration,
}

impl Connector {
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
        let request = request.map(|body| body.bytes().unwrap_or_default().to_vec());
        let mut request =
            reqwest::Request::try_from(request).map_err(|error| ConnectorError::user(error.into()))?;
        *request.timeout_mut() = Some(self.timeout);
        let broken = |error: reqwest::Error| match error.is_timeout() {
            true => ConnectorError::timeout(web::cause(error).into()),
            false => ConnectorError::io(web::cause(error).into()),
        };
        let answer = self.client.execute(request).await.map_err(broken)?;
        let (status, headers) = (answer.status(), answer.headers().clone());
        let mut response = http::Response::new(SdkBody::from(answer.bytes().await.map_err(broken)?));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        HttpResponse::try_from(response).map_err(|error| ConnectorError::other(error.into(), None))
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(self.clone().send(request))
    }
}
