//! Lets a browser on this machine reach the dashboard, with no certificate for it to doubt.
//!
//! It carries bytes from a loopback port to the scheduler over TLS. It adds no token, so it gives whoever else finds
//! the port nothing.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;

use gangway_client::Access;
use tokio::net::{TcpListener, TcpStream};

pub struct Tunnel {
    listener: TcpListener,
    access: Access,
}

impl Tunnel {
    /// Port 0 is any that is free.
    pub async fn open(access: Access, port: u16) -> io::Result<Tunnel> {
        Ok(Tunnel { listener: TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, access })
    }

    pub fn link(&self) -> io::Result<String> {
        Ok(format!("http://{}/#token={}", self.listener.local_addr()?, self.access.view_token()))
    }

    pub async fn run(self) -> io::Result<Infallible> {
        loop {
            tokio::spawn(carry(self.listener.accept().await?.0, self.access.clone()));
        }
    }
}

async fn carry(mut browser: TcpStream, access: Access) -> io::Result<()> {
    browser.set_nodelay(true)?;
    let mut scheduler = gangway_proto::dial::http1(&access).await?;
    tokio::io::copy_bidirectional(&mut browser, &mut scheduler).await.map(drop)
}
