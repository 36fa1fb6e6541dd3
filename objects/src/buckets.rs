//! One client for each bucket, set up as the cloud's own tools would be.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use parking_lot::Mutex;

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
        Arc::new(crate::aws::builder()?.with_url(bucket).with_retry(retry).build()?)
    };
    open.insert(bucket.into(), store.clone());
    Ok(store)
}
