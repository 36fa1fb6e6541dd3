//! The cluster's CA, its certificates and its two tokens.

use std::io::Write;
use std::path::Path;

use anyhow::Context;
use gangway_common::ExecutorId;
use gangway_proto::access::Access;
use gangway_proto::transport::{self, SCHEDULER_NAME};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};

use crate::pools::{Bootstrap, Program};

pub const CLIENT_ACCESS: &str = "client.access";
pub const EXECUTOR_ACCESS: &str = "executor.access";
pub const JOIN_SCRIPT: &str = "join.sh";
const CA_CERTIFICATE: &str = "ca.pem";
const CA_KEY: &str = "ca.key";

pub struct Credentials {
    issuer: Issuer<'static, KeyPair>,
    /// The scheduler's own, made anew at each start.
    pub certificate: String,
    pub key: String,
    pub client: Access,
    pub executor: Access,
}

impl Credentials {
    /// Makes whatever is missing from `dir`, so deleting a file is how it is rotated.
    pub fn open(dir: &Path, address: &str) -> anyhow::Result<Credentials> {
        let (key_path, ca_path) = (dir.join(CA_KEY), dir.join(CA_CERTIFICATE));
        if !key_path.try_exists()? || !ca_path.try_exists()? {
            let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
            // A certificate must never be left beside a key that is not its own.
            _ = std::fs::remove_file(&ca_path);
            write_private(&key_path, &key.serialize_pem())?;
            write_private(&ca_path, &ca_params().self_signed(&key)?.pem())?;
        }
        let read = |path: &Path| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let ca = read(&ca_path)?;
        let ca_key = KeyPair::from_pem(&read(&key_path)?)
            .with_context(|| format!("{} is damaged", key_path.display()))?;
        let issuer = Issuer::new(ca_params(), ca_key);
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        // The other names are for tools that check the host which they dialled.
        let names = [SCHEDULER_NAME, transport::host(address), "localhost", "127.0.0.1", "::1"];
        Ok(Credentials {
            certificate: issue(&issuer, &names, &key)?,
            key: key.serialize_pem(),
            client: access_file(&dir.join(CLIENT_ACCESS), address, &ca)?,
            executor: access_file(&dir.join(EXECUTOR_ACCESS), address, &ca)?,
            issuer,
        })
    }

    /// Writes the script by which a host with no Gangway joins.
    pub fn write_join_script(&self, dir: &Path) -> anyhow::Result<()> {
        let bootstrap = Bootstrap {
            access: self.executor.clone(),
            program: Program::Served,
            work_dir: None,
            flags: Vec::new(),
            pooled: false,
        };
        write_private(&dir.join(JOIN_SCRIPT), &bootstrap.script(None))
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

/// Keeps the file's token, and brings the rest of it up to date.
fn access_file(path: &Path, address: &str, ca: &str) -> anyhow::Result<Access> {
    let stored = if path.try_exists()? { Some(Access::load(path)?) } else { None };
    let token =
        stored.as_ref().map_or_else(gangway_proto::access::random_token, |stored| stored.token.clone());
    anyhow::ensure!(
        token.len() >= 16,
        "the token in {} is too short; delete the file to get a new one",
        path.display()
    );
    let access = Access { address: address.to_owned(), ca: ca.to_owned(), token };
    if stored.as_ref() != Some(&access) {
        write_private(path, &(serde_json::to_string_pretty(&access)? + "\n"))?;
    }
    Ok(access)
}

/// Replaces a file in one step, with mode 0600 from the start.
fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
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
