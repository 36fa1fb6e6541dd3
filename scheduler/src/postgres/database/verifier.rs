//! Checks a server's certificate.
//!
//! rustls checks every chain. It refuses two kinds that PostgreSQL's manual tells people to make, and those need no
//! chain here: a certificate that is itself in `sslrootcert`, and one of version 1 whose issuer is.

use std::sync::LazyLock;

use gangway_proto::transport;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use webpki::RawPublicKeyEntity;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, NameConstraints};
use x509_cert::{Certificate, Version};

use super::names::names;

const NOT_ISSUED: &str = "the server's certificate is of version 1, so the CA that issued it must itself be in \
    `sslrootcert`, with no name constraints";

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| transport::ciphers().signature_verification_algorithms);
static SYSTEM_ROOTS: LazyLock<RootCertStore> =
    LazyLock::new(|| store(rustls_native_certs::load_native_certs().certs));

/// With no roots of either kind, any certificate will do.
#[derive(Debug)]
pub struct Verifier {
    roots: Option<Vec<CertificateDer<'static>>>,
    /// Anyone can get a certificate from those CAs, so under them the name is always checked.
    trusts_the_system: bool,
    /// What a certificate under `roots` must name.
    host: Option<String>,
}

/// What a server has sent.
struct Chain<'a> {
    leaf: &'a CertificateDer<'a>,
    intermediates: &'a [CertificateDer<'a>],
    now: UnixTime,
}

impl Verifier {
    pub fn new(
        roots: Option<Vec<CertificateDer<'static>>>,
        trusts_the_system: bool,
        host: Option<String>,
    ) -> Verifier {
        Verifier { roots, trusts_the_system, host }
    }

    fn check_under_own(
        &self,
        roots: &[CertificateDer],
        chain: &Chain,
        name: &ServerName,
    ) -> Result<(), Error> {
        let (leaf, now) = (parse(chain.leaf), chain.now);
        let is_listed = roots.iter().any(|root| root[..] == chain.leaf[..]);
        match &leaf {
            Ok(leaf) if !is_in_date(leaf, now) => return Err(CertificateError::Expired.into()),
            Ok(_) if is_listed => {}
            Ok(leaf) if is_of_version_1(leaf) => {
                if !roots.iter().flat_map(parse).any(|root| is_in_date(&root, now) && has_issued(&root, leaf))
                {
                    return Err(Error::General(NOT_ISSUED.into()));
                }
            }
            _ => {
                let is_current =
                    |root: &&CertificateDer| parse(root).ok().is_none_or(|root| is_in_date(&root, now));
                chain.check(&store(roots.iter().filter(is_current).cloned()))?;
            }
        }
        let Some(host) = &self.host else { return Ok(()) };
        // rustls keeps a CA to its allowed names only among those that rustls itself reads.
        let is_free = |issuer: &CertificateDer| parse(issuer).is_ok_and(|issuer| !limits_names(&issuer));
        let are_free = roots.iter().all(is_free) && chain.intermediates.iter().all(is_free);
        match leaf {
            Ok(leaf) if are_free || is_listed || is_of_version_1(&leaf) => {
                names(&leaf, host).then_some(()).ok_or(CertificateError::NotValidForName.into())
            }
            _ => chain.check_name(name),
        }
    }
}

impl Chain<'_> {
    fn check(&self, roots: &RootCertStore) -> Result<(), Error> {
        let leaf = ParsedCertificate::try_from(self.leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, roots, self.intermediates, self.now, ALGORITHMS.all)
    }

    fn check_name(&self, name: &ServerName) -> Result<(), Error> {
        verify_server_name(&ParsedCertificate::try_from(self.leaf)?, name)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain = Chain { leaf, intermediates, now };
        let under_the_system = || chain.check(&SYSTEM_ROOTS).and_then(|()| chain.check_name(name));
        match &self.roots {
            Some(_) if self.trusts_the_system && under_the_system().is_ok() => {}
            Some(roots) => self.check_under_own(roots, &chain, name)?,
            None if self.trusts_the_system && SYSTEM_ROOTS.is_empty() => {
                let advice =
                    "this machine has no CA certificates: install `ca-certificates`, or give `sslrootcert`";
                return Err(Error::General(advice.into()));
            }
            None if self.trusts_the_system => under_the_system()?,
            None => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = ALGORITHMS.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let key = key_in(leaf)?;
        match algorithms
            .is_some_and(|(_, algorithms)| has_signed(&key, algorithms, message, signed.signature()))
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature_with_raw_key(message, &key_in(leaf)?, signed, &ALGORITHMS)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}

fn store<'a>(certificates: impl IntoIterator<Item = CertificateDer<'a>>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    store
}

fn parse(der: &CertificateDer) -> Result<Certificate, Error> {
    Ok(Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)?)
}

/// rustls cannot read it from a certificate of version 1.
fn key_in(der: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    match ParsedCertificate::try_from(der) {
        Ok(parsed) => Ok(parsed.subject_public_key_info()),
        Err(error) => key_of(&parse(der)?).ok_or(error),
    }
}

fn key_of(certificate: &Certificate) -> Option<SubjectPublicKeyInfoDer<'static>> {
    certificate.tbs_certificate.subject_public_key_info.to_der().ok().map(Into::into)
}

/// Such a one has no extensions, so only its signature, dates and name can be checked.
fn is_of_version_1(certificate: &Certificate) -> bool {
    certificate.tbs_certificate.version == Version::V1 && certificate.tbs_certificate.extensions.is_none()
}

fn limits_names(issuer: &Certificate) -> bool {
    !matches!(issuer.tbs_certificate.get::<NameConstraints>(), Ok(None))
}

fn is_in_date(certificate: &Certificate, now: UnixTime) -> bool {
    let dates = certificate.tbs_certificate.validity;
    (dates.not_before.to_unix_duration().as_secs()..=dates.not_after.to_unix_duration().as_secs())
        .contains(&now.as_secs())
}

fn has_issued(root: &Certificate, leaf: &Certificate) -> bool {
    let is_ca = matches!(root.tbs_certificate.get(), Ok(Some((_, BasicConstraints { ca: true, .. }))));
    let (Some(key), Ok(message)) = (key_of(root), leaf.tbs_certificate.to_der()) else { return false };
    (is_ca || is_of_version_1(root))
        && !limits_names(root)
        && root.tbs_certificate.subject == leaf.tbs_certificate.issuer
        && has_signed(&key, ALGORITHMS.all, &message, leaf.signature.raw_bytes())
}

fn has_signed(
    key: &SubjectPublicKeyInfoDer,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let Ok(key) = RawPublicKeyEntity::try_from(key) else { return false };
    algorithms.iter().any(|&algorithm| key.verify_signature(algorithm, message, signature).is_ok())
}
