//! One client for each bucket, set up as the cloud's own tools would be. It decides what is tried again, and where.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use parking_lot::Mutex;

use crate::aws::{Credentials, Settings};
use crate::fault::{Fault, describe};
use crate::sender::Connector;

/// How long one request is tried again while the store is away or failing.
const PATIENCE: Duration = Duration::from_secs(60);
/// However long each takes.
const FEWEST_TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub trait Store: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Store for T {}

static OPEN: Mutex<BTreeMap<String, Arc<Bucket>>> = Mutex::new(BTreeMap::new());

pub struct Bucket {
    /// With its scheme.
    uri: String,
    client: Mutex<Client>,
}

#[derive(Clone)]
struct Client {
    store: Arc<dyn Store>,
    /// Only S3 has one.
    region: Option<String>,
}

impl Bucket {
    pub fn open(uri: &str) -> io::Result<Arc<Bucket>> {
        let mut open = OPEN.lock();
        if let Some(bucket) = open.get(uri) {
            return Ok(bucket.clone());
        }
        let bucket = Arc::new(Bucket { uri: uri.into(), client: Mutex::new(Client::new(uri, None)?) });
        open.insert(uri.into(), bucket.clone());
        Ok(bucket)
    }

    pub fn uri(&self) -> &str {
        &self.uri
    }

    pub fn is_azure(&self) -> bool {
        self.uri.starts_with("az:")
    }

    /// Each try is signed anew.
    pub async fn call<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        request: impl Fn(Arc<dyn Store>) -> F,
    ) -> io::Result<T> {
        let (mut first_failure, mut pause, mut has_doubted) = (None, FIRST_PAUSE, false);
        let mut tries = 0;
        loop {
            let (client, asked) = (self.client.lock().clone(), Instant::now());
            let error = match request(client.store.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            tries += 1;
            let Some(fault) = Fault::within(&error) else { return Err(describe(error)) };
            let is_refusal = fault.status.is_some_and(|status| [400, 401, 403].contains(&status.as_u16()));
            let is_patient =
                tries < FEWEST_TRIES || first_failure.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
            if !is_patient {
                return Err(describe(error));
            } else if fault.may_pass {
                first_failure.get_or_insert_with(Instant::now);
            } else if let Some(region) = client.other_region(fault).await {
                let mut current = self.client.lock();
                if current.region.as_ref() != Some(&region) {
                    *current = Client::new(&self.uri, Some(region))?;
                }
            } else if is_refusal && client.region.is_some() && !has_doubted {
                has_doubted = true;
                Credentials::shared().doubt(asked).await;
            } else {
                return Err(describe(error));
            }
            // Tasks that failed together should not all come back together.
            tokio::time::sleep(pause.mul_f64(0.5 + f64::from(getrandom::u32()? % 500) / 1000.0)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

impl Client {
    fn new(uri: &str, region: Option<String>) -> io::Result<Client> {
        // object_store itself only resumes answers that break off.
        let backoff = BackoffConfig { max_backoff: LONGEST_PAUSE, ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: PATIENCE };
        let Some(name) = uri.strip_prefix("s3://") else {
            let store: Arc<dyn Store> = if uri.starts_with("gs:") {
                let builder = GoogleCloudStorageBuilder::from_env().with_http_connector(Connector::default());
                Arc::new(builder.with_url(uri).with_retry(retry).build()?)
            } else {
                let builder = MicrosoftAzureBuilder::from_env().with_http_connector(Connector::default());
                Arc::new(builder.with_url(uri).with_retry(retry).build()?)
            };
            return Ok(Client { store, region: None });
        };
        let settings = Settings::read()?;
        let region = region.map_or_else(|| settings.region(), Ok)?;
        let builder = settings
            .builder(name, &region)?
            .with_credentials(Credentials::shared())
            .with_http_connector(Connector { ca_file: settings.ca_bundle() });
        Ok(Client {
            store: Arc::new(builder.with_retry(retry).build().map_err(describe)?),
            region: Some(region),
        })
    }

    /// The bucket's region, if the fault comes of asking in another.
    async fn other_region(&self, fault: &Fault) -> Option<String> {
        let asked_in = self.region.as_ref()?;
        let status =
            fault.status.filter(|&status| status.is_redirection() || status == StatusCode::BAD_REQUEST)?;
        let region = match &fault.region {
            // An answer to HEAD has no body, and a listing's does.
            None if status.is_redirection() || fault.code.is_none() => {
                let one_key = PaginatedListOptions { max_keys: Some(1), ..PaginatedListOptions::default() };
                Fault::within(&self.store.list_paginated(None, one_key).await.err()?)?.region.clone()
            }
            region => region.clone(),
        };
        region.filter(|region| region != asked_in)
    }
}
