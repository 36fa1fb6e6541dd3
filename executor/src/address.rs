//! Where this executor listens for its peers.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};

use anyhow::Context;
use gangway_proto::access::Access;
use gangway_proto::transport::with_port;

use crate::Config;

/// This host's address on its route to the scheduler.
pub async fn reaching(access: &Access) -> io::Result<IpAddr> {
    let lookups: Vec<_> =
        access.addresses().map(|address| Box::pin(tokio::net::lookup_host(address))).collect();
    let (scheduler, _) = futures::future::select_ok(lookups).await?;
    // Connecting a UDP socket sends nothing. It only picks the local address that has a route there.
    let route = |to: SocketAddr| {
        let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect(to).and_then(|()| socket.local_addr())
    };
    let local = scheduler.filter_map(|to| route(to).ok()).min();
    Ok(local.ok_or_else(|| io::Error::other("no route"))?.ip())
}

/// Gives the address to advertise too.
pub fn listen(config: &Config, local: IpAddr) -> anyhow::Result<(TcpListener, String)> {
    let listen = config.listen.clone().unwrap_or_else(|| with_port(&local.to_string(), 0));
    let listener = TcpListener::bind(&listen).with_context(|| format!("cannot listen on {listen}"))?;
    let bound = listener.local_addr()?;
    let host = if bound.ip().is_unspecified() { local } else { bound.ip() }.to_string();
    Ok((listener, with_port(config.advertise.as_ref().unwrap_or(&host), bound.port())))
}
