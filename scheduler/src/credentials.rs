//! The cluster's CA, its certificates and its two tokens.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use gangway_common::ExecutorId;
use gangway_proto::access::{Access, random_token};
use gangway_proto::transport::{self, SCHEDULER_NAME};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};

use crate::pools::{Bootstrap, Program};

pub const CLIENT_ACCESS: &str = "client.access";
pub const EXECUTOR_ACCESS: &str = "executor.access";
pub const JOIN_SCRIPT: &str = "join.sh";
const VIEW_TOKEN: &str = "view.token";
const CA_CERTIFICATE: &str = "ca.pem";
const CA_KEY: &str = "ca.key";

/// What every scheduler of a cluster has in common.
#[derive(Clone, PartialEq)]
pub struct Secrets {
    pub ca: String,
    pub ca_key: String,
    pub client_token: String,
    pub executor_token: String,
}

impl Secrets {
    pub fn generate() -> anyhow::Result<Secrets> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let (ca, ca_key) = (ca_params().self_signed(&key)?.pem(), key.serialize_pem());
        Ok(Secrets { ca, ca_key, client_token: random_token(), executor_token: random_token() })
    }

    /// Makes whatever is missing from `dir`, so deleting a file is how it is rotated.
    pub fn open(dir: &Path) -> anyhow::Result<Secrets> {
        let (key_path, ca_path, fresh) = (dir.join(CA_KEY), dir.join(CA_CERTIFICATE), Secrets::generate()?);
        if !key_path.try_exists()? {
            // The key comes last, so that a crash never leaves it beside a certificate that is not its own.
            write_private(&ca_path, &fresh.ca)?;
            write_private(&key_path, &fresh.ca_key)?;
        }
        anyhow::ensure!(
            ca_path.try_exists()?,
            "{} is missing; put it back (the access files have it as `ca`), or delete {CA_KEY} to make a new CA",
            ca_path.display()
        );
        let read = |path: &Path| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let ca_key = read(&key_path)?;
        KeyPair::from_pem(&ca_key).with_context(|| format!("{} is damaged", key_path.display()))?;
        Ok(Secrets {
            ca: read(&ca_path)?,
            ca_key,
            client_token: stored_token(&dir.join(CLIENT_ACCESS))?.unwrap_or(fresh.client_token),
            executor_token: stored_token(&dir.join(EXECUTOR_ACCESS))?.unwrap_or(fresh.executor_token),
        })
    }
}

pub struct Credentials {
    issuer: Issuer<'static, KeyPair>,
    /// The scheduler's own, made anew at each start.
    pub certificate: String,
    pub key: String,
    /// These two have only this scheduler's address.
    pub client: Access,
    pub executor: Access,
}

impl Credentials {
    pub fn new(
        Secrets { ca, ca_key, client_token, executor_token }: Secrets,
        address: &str,
    ) -> anyhow::Result<Credentials> {
        let issuer = Issuer::new(ca_params(), KeyPair::from_pem(&ca_key)?);
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        // The other names are for tools that check the host which they dialled.
        let names = [SCHEDULER_NAME, transport::host(address), "localhost", "127.0.0.1", "::1"];
        let access = |token| Access { address: address.to_owned(), ca: ca.clone(), token };
        Ok(Credentials {
            certificate: issue(&issuer, &names, &key)?,
            key: key.serialize_pem(),
            client: access(client_token),
            executor: access(executor_token),
            issuer,
        })
    }

    /// Brings the access files up to date. A `lasting` cluster also gets the join script and the view token.
    pub fn write_files(&self, dir: &Path, address: &str, lasting: bool) -> anyhow::Result<()> {
        let [client, executor] =
            [&self.client, &self.executor].map(|own| Access { address: address.into(), ..own.clone() });
        write_private(&dir.join(CA_CERTIFICATE), &client.ca)?;
        if lasting {
            write_private(&dir.join(VIEW_TOKEN), &client.view_token())?;
        }
        for (name, access) in [(EXECUTOR_ACCESS, &executor), (CLIENT_ACCESS, &client)] {
            write_private(&dir.join(name), &(serde_json::to_string_pretty(access)? + "\n"))?;
        }
        let bootstrap = Bootstrap {
            access: executor,
            program: Program::Served,
            work_dir: None,
            flags: Vec::new(),
            pooled: false,
        };
        if lasting { write_private(&dir.join(JOIN_SCRIPT), &bootstrap.script(None)) } else { Ok(()) }
    }

    /// The executor has no say in the name, so it cannot pass for the scheduler or for a peer.
    pub fn certify_executor(&self, id: ExecutorId, public_key: &[u8]) -> Result<String, rcgen::Error> {
        issue(&self.issuer, &[&transport::executor_name(id)], &P256Key(public_key))
    }
}

fn ca_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Gangway cluster CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn issue(issuer: &Issuer<KeyPair>, names: &[&str], key: &impl PublicKeyData) -> Result<String, rcgen::Error> {
    let mut params = CertificateParams::new(names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, names[0]);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(params.signed_by(key, issuer)?.pem())
}

struct P256Key<'a>(&'a [u8]);

impl PublicKeyData for P256Key<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

fn stored_token(path: &Path) -> anyhow::Result<Option<String>> {
    let token = if path.try_exists()? { Some(Access::load(path)?.token) } else { None };
    anyhow::ensure!(
        token.as_ref().is_none_or(|token| token.len() >= 16),
        "the token in {} is too short; delete the file to get a new one",
        path.display()
    );
    Ok(token)
}

/// Replaces a file in one step, with mode 0600 from the start.
fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    if std::fs::read_to_string(path).is_ok_and(|stored| stored == text) {
        return Ok(());
    }
    let write = || -> std::io::Result<()> {
        let dir = path.parent().unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        std::fs::File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
