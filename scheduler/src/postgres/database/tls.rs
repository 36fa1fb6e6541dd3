//! What `sslmode` and its kin ask for.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use gangway_proto::transport;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::config::{SslMode, SslNegotiation};

use super::parameters::Parameters;
use super::server::Server;
use super::verifier::Verifier;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    mode: Option<Mode>,
    /// `sslrootcert=system`.
    only_system_roots: bool,
    roots: Option<PathBuf>,
    /// Whether to show a certificate to a server that asks.
    shows_certificate: bool,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    sends_name: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
    pub negotiation: SslNegotiation,
}

impl Tls {
    pub fn new(parameters: &mut Parameters) -> anyhow::Result<Tls> {
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let older = parameters.choice("requiressl", &[("0", None), ("1", Some(Mode::Require))])?.flatten();
        let mut mode = parameters.choice("sslmode", &modes)?.or(older);
        let mut roots = parameters.path("sslrootcert");
        let only_system_roots = roots.take_if(|file| file.as_os_str() == "system").is_some();
        if only_system_roots {
            let mode = *mode.get_or_insert(Mode::VerifyFull);
            ensure!(mode == Mode::VerifyFull, "`sslrootcert=system` needs `sslmode=verify-full`");
        }
        let ways = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        let negotiation = parameters.choice("sslnegotiation", &ways)?.unwrap_or(SslNegotiation::Postgres);
        if negotiation == SslNegotiation::Direct {
            let mode = *mode.get_or_insert(Mode::VerifyFull);
            ensure!(
                mode >= Mode::Require,
                "`sslnegotiation=direct` needs `sslmode=require` or a stricter one"
            );
        }
        let numbers = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
        let wanted = parameters.choice("ssl_min_protocol_version", &numbers)?.unwrap_or(2)
            ..=parameters.choice("ssl_max_protocol_version", &numbers[2..])?.unwrap_or(3);
        ensure!(!wanted.is_empty(), "`ssl_min_protocol_version` is above `ssl_max_protocol_version`");
        let versions = [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(number, _)| wanted.contains(number));
        parameters.allow("sslcompression", &["0"])?;
        Ok(Tls {
            mode,
            only_system_roots,
            roots,
            shows_certificate: parameters.choice("sslcertmode", &[("allow", true), ("disable", false)])?
                != Some(false),
            certificate: parameters.path("sslcert"),
            key: parameters.path("sslkey"),
            sends_name: parameters.choice("sslsni", &[("0", false), ("1", true)])? != Some(false),
            versions: versions.map(|(_, version)| version).collect(),
            negotiation,
        })
    }

    /// With none given, it is stricter than libpq's `prefer` wherever the network is crossed.
    fn mode(&self, server: &Server) -> Mode {
        match self.mode {
            _ if server.is_socket() => Mode::Disable,
            Some(mode) => mode,
            None if !server.is_local() => Mode::VerifyFull,
            None if self.roots.is_some() || self.certificate.is_some() => Mode::Prefer,
            None => Mode::Allow,
        }
    }

    /// The ways to try, in order.
    pub fn ways(&self, server: &Server) -> &'static [SslMode] {
        match self.mode(server) {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        }
    }

    /// It reads the files anew, since certificates are renewed while a scheduler runs.
    pub fn config(&self, server: &Server) -> anyhow::Result<ClientConfig> {
        let provider = Arc::new(transport::ciphers());
        let verifier = self.verifier(server)?;
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let certificate = self.certificate.clone().or_else(|| usual("postgresql.crt"));
        let mut config = match certificate.filter(|_| self.shows_certificate) {
            None => builder.with_no_client_auth(),
            Some(certificate) => {
                let key = self.key.clone().or_else(|| usual("postgresql.key"));
                let key = key.context("the client's certificate needs an `sslkey`")?;
                let key =
                    read_key(&key).with_context(|| format!("cannot use the `sslkey` {}", key.display()))?;
                // rustls's shorter way refuses certificates of version 1, which PostgreSQL's manual makes.
                let pair = CertifiedKey::new(
                    read_certificates(&certificate, "sslcert")?,
                    provider.key_provider.load_private_key(key).context("cannot use the `sslkey`")?,
                );
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)))
            }
        };
        (config.enable_sni, config.alpn_protocols) = (self.sends_name, vec![b"postgresql".into()]);
        Ok(config)
    }

    fn verifier(&self, server: &Server) -> anyhow::Result<Verifier> {
        let mode = self.mode(server);
        let file = self.roots.clone().or_else(|| usual("root.crt").filter(|_| !self.only_system_roots));
        let roots = file.as_deref().map(|file| read_certificates(file, "sslrootcert")).transpose()?;
        let trusts_the_system = match mode {
            Mode::VerifyCa | Mode::VerifyFull => {
                roots.is_none() || self.mode.is_none() && self.roots.is_none()
            }
            _ => false,
        };
        if let Some(list) = usual("root.crl").filter(|_| roots.is_some()) {
            return Err(anyhow!(
                "{} is a list of revoked certificates, which is not supported",
                list.display()
            ));
        }
        Ok(Verifier::new(roots, trusts_the_system, (mode == Mode::VerifyFull).then(|| server.host.clone())))
    }
}

/// A file in `~/.postgresql`, if it is there.
fn usual(name: &str) -> Option<PathBuf> {
    Some(dirs::home_dir()?.join(".postgresql").join(name)).filter(|file| file.exists())
}

fn read_certificates(file: &Path, parameter: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = || {
        let certificates = match read_unmarked(file)? {
            der if is_der(&der) => vec![der.into()],
            pem => CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>()?,
        };
        ensure!(!certificates.is_empty(), "it holds no certificate");
        Ok(certificates)
    };
    read().with_context(|| format!("cannot use the `{parameter}` {}", file.display()))
}

fn read_key(file: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let metadata = file.metadata()?;
    // Root's may be read by its group.
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    ensure!(metadata.mode() & forbidden == 0, "others have access to it; run `chmod 600` on it");
    match read_unmarked(file)? {
        der if is_der(&der) => der.try_into().ok(),
        pem => PrivateKeyDer::from_pem_slice(&pem).ok(),
    }
    .context("it holds no private key, or one that is encrypted")
}

fn read_unmarked(file: &Path) -> std::io::Result<Vec<u8>> {
    fs::read(file).map(|bytes| bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn is_der(bytes: &[u8]) -> bool {
    bytes.starts_with(b"0") && !bytes.is_ascii()
}
