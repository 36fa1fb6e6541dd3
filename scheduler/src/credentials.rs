//! The certificates and access files that a scheduler makes from the cluster's secrets.

use std::path::Path;

use gangway_common::ExecutorId;
use gangway_proto::access::Access;
use gangway_proto::transport::{self, SCHEDULER_NAME};
use rcgen::{
    CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, PKCS_ECDSA_P256_SHA256,
    PublicKeyData, SignatureAlgorithm,
};

use crate::pools::{Bootstrap, Program};
use crate::secrets::{Secrets, ca_params};
use crate::state_dir::{
    CA_CERTIFICATE, CLIENT_ACCESS, EXECUTOR_ACCESS, JOIN_SCRIPT, VIEW_TOKEN, write_private,
};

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
