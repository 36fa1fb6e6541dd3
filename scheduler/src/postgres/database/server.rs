//! One of the servers that a URL lists.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, ensure};

use super::parameters::Parameters;

const USUAL_PORT: u16 = 5432;
/// Distributions build libpq with the first, and its authors with the second.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub struct Server {
    /// A name, an address, or the folder of a socket.
    pub host: String,
    /// Where to connect in place of looking `host` up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Server {
    /// At least one.
    pub fn list(parameters: &mut Parameters) -> anyhow::Result<Vec<Server>> {
        let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|name| parameters.list(name));
        let count = hosts.len().max(addresses.len()).max(1);
        ensure!(
            [hosts.len(), addresses.len()].iter().all(|length| [0, count].contains(length))
                && [0, 1, count].contains(&ports.len()),
            "`host`, `hostaddr` and `port` list different numbers of servers"
        );
        let server = |index: usize| {
            let item =
                |list: &[String]| list.get(index).or(list.first()).filter(|item| !item.is_empty()).cloned();
            let address = item(&addresses).map(|text| text.parse::<IpAddr>()).transpose();
            let address = address.context("`hostaddr` is not an IP address")?;
            let port =
                item(&ports).map_or(Ok(USUAL_PORT), |text| text.parse()).context("`port` is not a number")?;
            let host = item(&hosts).or(address.map(|address| address.to_string())).unwrap_or_else(|| {
                let [first, second] = SOCKET_FOLDERS;
                if Path::new(first).is_dir() { first } else { second }.into()
            });
            ensure!(!host.starts_with('@'), "a `host` that is an abstract socket is not supported");
            Ok(Server { host, address, port })
        };
        (0..count).map(server).collect()
    }

    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }

    pub fn is_local(&self) -> bool {
        let address = self.address.or_else(|| self.host.parse().ok());
        address.map_or(self.is_socket() || self.host == "localhost", |address| address.is_loopback())
    }

    pub fn name_in_password_file(&self) -> &str {
        if SOCKET_FOLDERS.contains(&self.host.as_str()) { "localhost" } else { &self.host }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {}, port {}", self.host, self.port)
    }
}
