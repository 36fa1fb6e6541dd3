//! Opens TLS connections within the cluster. Among several schedulers it finds the leader: a standby does not
//! listen, and a frozen leader finishes no handshake.

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CipherSuite, ClientConfig, NamedGroup, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::access::Access;
use crate::tls::{CONNECT_TIMEOUT, SCHEDULER_NAME, ciphers};

/// Longer than a failover takes.
const SEARCH: Duration = Duration::from_secs(10);
const REDIAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Dialler {
    tls: TlsConnector,
    name: ServerName<'static>,
    addresses: Arc<[String]>,
}

/// A connection to the leader on which HTTP/1 is spoken.
pub async fn http1(access: &Access) -> io::Result<TlsStream<TcpStream>> {
    let dialler =
        Dialler::new(access, SCHEDULER_NAME, &[]).map_err(|error| io::Error::other(error.to_string()))?;
    dialler.open().await
}

impl Dialler {
    pub fn new(access: &Access, name: &str, protocols: &[&[u8]]) -> Result<Dialler, Box<dyn Error>> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(access.ca.as_bytes())?)?;
        let mut provider = ciphers();
        // A server takes P-384 if that is offered, which adds two milliseconds to every command.
        provider.kx_groups.retain(|group| group.name() == NamedGroup::X25519);
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let builder =
            ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let mut tls = builder.with_root_certificates(roots).with_no_client_auth();
        tls.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let addresses = access.addresses().map(str::to_owned).collect();
        Ok(Dialler { tls: Arc::new(tls).into(), name: name.to_owned().try_into()?, addresses })
    }

    pub async fn open(self) -> io::Result<TlsStream<TcpStream>> {
        if let [only] = &*self.addresses {
            return timeout(CONNECT_TIMEOUT, self.dial(only)).await.map_err(|_| io::ErrorKind::TimedOut)?;
        }
        let last_error = Mutex::new(io::Error::from(io::ErrorKind::TimedOut));
        let attempts: Vec<_> =
            self.addresses.iter().map(|address| Box::pin(self.keep_dialling(address, &last_error))).collect();
        let found = timeout(SEARCH, futures::future::select_all(attempts)).await.map(|(stream, ..)| stream);
        let cause = || last_error.lock().map(|last| last.to_string()).unwrap_or_default();
        found.map_err(|_| io::Error::other(format!("none leads: {}", cause())))
    }

    async fn keep_dialling(&self, address: &str, last_error: &Mutex<io::Error>) -> TlsStream<TcpStream> {
        loop {
            match self.dial(address).await {
                Ok(stream) => return stream,
                Err(error) => _ = last_error.lock().map(|mut last| *last = error),
            }
            tokio::time::sleep(REDIAL).await;
        }
    }

    async fn dial(&self, address: &str) -> io::Result<TlsStream<TcpStream>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        self.tls.connect(self.name.clone(), socket).await
    }
}
