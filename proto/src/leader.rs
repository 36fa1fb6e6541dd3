//! Finds the leader among several schedulers. A standby does not listen, and a frozen leader finishes no handshake.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint};

use crate::access::Access;
use crate::transport::{SCHEDULER_NAME, tls_client};

/// Longer than a failover takes.
const SEARCH: Duration = Duration::from_secs(10);
const REDIAL: Duration = Duration::from_millis(100);
/// Together they notice a frozen leader by the time that its lease runs out.
const PING: Duration = Duration::from_secs(1);
const PONG: Duration = Duration::from_millis(1500);

/// `endpoint` must have no TLS of its own.
pub fn channel(access: &Access, endpoint: Endpoint) -> Result<Channel, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(access.ca.as_bytes())?)?;
    let mut tls = tls_client()?.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".into()];
    let (tls, access) = (TlsConnector::from(Arc::new(tls)), access.clone());
    let connector = tower::service_fn(move |_| search(tls.clone(), access.clone()));
    Ok(endpoint
        .http2_keep_alive_interval(PING)
        .keep_alive_timeout(PONG)
        .connect_with_connector_lazy(connector))
}

async fn search(tls: TlsConnector, access: Access) -> io::Result<TokioIo<TlsStream<TcpStream>>> {
    let last_error = Mutex::new(io::Error::from(io::ErrorKind::TimedOut));
    let attempts: Vec<_> =
        access.addresses().map(|address| Box::pin(keep_dialling(&tls, address, &last_error))).collect();
    let found =
        tokio::time::timeout(SEARCH, futures::future::select_all(attempts)).await.map(|(stream, ..)| stream);
    found.map_err(|_| {
        io::Error::other(format!(
            "none leads: {}",
            last_error.lock().map(|last| last.to_string()).unwrap_or_default()
        ))
    })
}

async fn keep_dialling(
    tls: &TlsConnector,
    address: &str,
    last_error: &Mutex<io::Error>,
) -> TokioIo<TlsStream<TcpStream>> {
    loop {
        match dial(tls, address).await {
            Ok(stream) => return TokioIo::new(stream),
            Err(error) => _ = last_error.lock().map(|mut last| *last = error),
        }
        tokio::time::sleep(REDIAL).await;
    }
}

async fn dial(tls: &TlsConnector, address: &str) -> io::Result<TlsStream<TcpStream>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    tls.connect(ServerName::try_from(SCHEDULER_NAME).map_err(io::Error::other)?, socket).await
}
