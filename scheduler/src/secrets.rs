//! The cluster's CA and its two tokens.

use std::path::Path;

use anyhow::Context;
use gangway_proto::access::{Access, random_token};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};

use crate::state_dir::{CA_CERTIFICATE, CA_KEY, CLIENT_ACCESS, EXECUTOR_ACCESS, write_private};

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

pub fn ca_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Gangway cluster CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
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
