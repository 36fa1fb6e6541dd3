//! Connections and servers. Every one uses TLS and a bearer token.

use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, TryFutureExt};
use gangway_common::ExecutorId;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use subtle::ConstantTimeEq;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server, Uri};
use tonic::{Request, Status};

use crate::access::Access;
use crate::dial::Dialler;
use crate::tls::CONNECT_TIMEOUT;
pub use crate::tls::{SCHEDULER_NAME, ciphers, install_ciphers};
use crate::version::Version;

/// The largest message that either end accepts from a peer that has shown its token.
pub const MESSAGE_BYTES: usize = 256 << 20;

const KEEPALIVE: Duration = Duration::from_secs(10);
/// Together they notice a frozen leader by the time that its lease runs out.
const LEADER_KEEPALIVE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_millis(1500));
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
const STREAM_WINDOW: u32 = 1 << 20;
/// As large as it can be, so that stalled streams cannot hold up others on their connection.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;
const FRAME_BYTES: u32 = 256 << 10;

pub type Connection = InterceptedService<Channel, Bearer>;

/// The name in an executor's certificate.
pub fn executor_name(id: ExecutorId) -> String {
    format!("e{id}.executor.gangway.internal")
}

/// Prepares a connection to the holder of a certificate for `name`. It dials when first used, and again
/// after it breaks. A list of addresses is searched for the scheduler that leads.
pub fn connect(access: &Access, address: &str, name: &str) -> Result<Connection, String> {
    let access = Access { address: address.into(), ..access.clone() };
    open(&access, name, if access.has_standbys() { LEADER_KEEPALIVE } else { (KEEPALIVE, KEEPALIVE) })
}

/// On a slow line a ping waits behind the data, for longer than a leader is given to answer.
pub fn connect_for_uploads(access: &Access) -> Result<Connection, String> {
    open(access, SCHEDULER_NAME, (KEEPALIVE, 6 * KEEPALIVE))
}

fn open(access: &Access, name: &str, (ping, pong): (Duration, Duration)) -> Result<Connection, String> {
    let has_port = |address: &str| {
        address.parse::<Uri>().is_ok_and(|uri| uri.port().is_some() && uri.scheme().is_none())
    };
    if let Some(unfit) = access.addresses().find(|address| !has_port(address)) {
        return Err(format!("`{unfit}` is not an address of the form HOST:PORT"));
    }
    let dialler = Dialler::new(access, name, &[b"h2"])
        .map_err(|error| format!("the access file's `ca` is not a certificate: {}", root_cause(&*error)))?;

    // The dialler adds TLS, so tonic must not.
    let channel = Endpoint::from_static("http://gangway")
        .http2_keep_alive_interval(ping)
        .keep_alive_timeout(pong)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        .connect_with_connector_lazy(tower::service_fn(move |_| dialler.clone().open().map_ok(TokioIo::new)));
    let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", access.token))
        .map_err(|_| "the access file's `token` has characters that no token has")?;
    value.set_sensitive(true);
    Ok(InterceptedService::new(channel, Bearer(value)))
}

/// To be served on [`incoming`], which adds TLS.
pub fn server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE * 2))
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_BYTES)
        // A gang needs all its streams at once, and resets them all at once when it is stopped.
        .max_concurrent_streams(u32::MAX >> 1)
        .http2_max_pending_accept_reset_streams(Some(10_000))
}

/// The connections whose handshake has succeeded. tonic's own TLS would refuse a client that offers only HTTP/1.
pub fn incoming(
    listener: std::net::TcpListener,
    certificate_pem: &str,
    key_pem: &str,
) -> io::Result<impl Stream<Item = io::Result<TlsStream<TcpStream>>> + use<>> {
    let configure = || -> Result<_, Box<dyn Error + Send + Sync>> {
        let chain = CertificateDer::pem_slice_iter(certificate_pem.as_bytes()).collect::<Result<_, _>>()?;
        let builder =
            ServerConfig::builder_with_provider(ciphers().into()).with_safe_default_protocol_versions()?;
        Ok(builder
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key_pem.as_bytes())?)?)
    };
    let mut tls = configure().map_err(io::Error::other)?;
    tls.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    listener.set_nonblocking(true)?;
    let sockets = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
    let sockets = sockets.filter_map(async |socket| {
        if socket.is_err() {
            // With no file descriptor to spare, the next try would fail at once too.
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
        socket.ok()
    });
    // Each has its own task, so that a silent peer holds up no other.
    let handshakes = sockets
        .map(move |socket| tokio::spawn(tokio::time::timeout(CONNECT_TIMEOUT, acceptor.accept(socket))));
    Ok(handshakes.buffer_unordered(usize::MAX).filter_map(async |shaken| shaken.ok()?.ok()?.ok().map(Ok)))
}

/// Adds `port` to an address that has none.
pub fn with_port(address: &str, port: u16) -> String {
    match address.parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) if address.ends_with(']') || !address.contains(':') => format!("{address}:{port}"),
        Err(_) => address.to_owned(),
    }
}

/// The host of `HOST:PORT`, without the brackets of an IPv6 address.
pub fn host(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

/// The innermost cause of an error, which for a transport error is the only one that says anything.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// What went wrong with a call, in words.
pub fn describe(status: &Status) -> String {
    status.source().map_or_else(|| status.message().to_owned(), root_cause)
}

/// Adds a token to each request, and this build's version.
#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Version::own().announce(request.metadata_mut());
        Ok(request)
    }
}

/// Refuses requests without one token, before their bodies are read.
#[derive(Clone)]
pub struct RequireToken {
    token: Arc<str>,
    file: &'static str,
}

impl RequireToken {
    pub fn of_clients(token: &str) -> Self {
        RequireToken { token: token.into(), file: "client.access" }
    }

    pub fn of_executors(token: &str) -> Self {
        RequireToken { token: token.into(), file: "executor.access" }
    }

    /// Whether the value of an `authorization` header has the token.
    pub fn is_in(&self, header: Option<&str>) -> bool {
        let given = header
            .and_then(|header| header.split_once(' '))
            .filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
        given.is_some_and(|(_, token)| token.as_bytes().ct_eq(self.token.as_bytes()).into())
    }
}

impl Interceptor for RequireToken {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        if self.is_in(request.metadata().get("authorization").and_then(|value| value.to_str().ok())) {
            return Ok(request);
        }
        Err(Status::unauthenticated(format!("this call needs the token from the scheduler's {}", self.file)))
    }
}
