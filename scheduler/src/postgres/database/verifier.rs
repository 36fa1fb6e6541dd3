//! Checks a server's certificate as libpq does.
//!
//! The web's rules, which rustls keeps, refuse what PostgreSQL's manual tells people to make: a certificate that is its
//! own CA, one of version 1, and one that names its host only in the Common Name. Those are accepted here, but only
//! under the CAs of `sslrootcert`.

use std::net::IpAddr;
use std::sync::LazyLock;

use gangway_proto::transport;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, Version};

const MOST_ISSUERS: u8 = 6;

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
        let is_current =
            |root: &&CertificateDer| parse(root).ok().is_none_or(|root| is_in_date(&root, chain.now));
        let by_the_web = chain.check(&store(roots.iter().filter(is_current).cloned()));
        let (roots, intermediates) = (parse_all(roots), parse_all(chain.intermediates));
        // Only rustls knows how to keep a CA to the names that it is allowed.
        if roots.iter().chain(&intermediates).any(|issuer| has(issuer, NameConstraints::OID)) {
            return by_the_web.and_then(|()| self.host.as_ref().map_or(Ok(()), |_| chain.check_name(name)));
        }
        let leaf = parse(chain.leaf)?;
        if let Err(error) = by_the_web {
            let is_unlike_the_web = leaf.tbs_certificate.version == Version::V1
                || extension::<BasicConstraints>(&leaf).is_some_and(|basic| basic.ca);
            if !is_in_date(&leaf, chain.now) {
                return Err(CertificateError::Expired.into());
            } else if !is_unlike_the_web && !roots.contains(&leaf) {
                return Err(error);
            } else if !leads_to_a_root(&leaf, &intermediates, &roots, chain.now) {
                return Err(CertificateError::UnknownIssuer.into());
            }
        }
        match &self.host {
            Some(host) if !names(&leaf, host) => Err(CertificateError::NotValidForName.into()),
            _ => Ok(()),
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
        let algorithms = ALGORITHMS.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = algorithms.flat_map(|(_, algorithms)| algorithms.iter().copied());
        match has_signed(&parse(leaf)?, algorithms, message, signed.signature()) {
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
        let key = parse(leaf)?.tbs_certificate.subject_public_key_info.to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &ALGORITHMS)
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

fn parse_all(all: &[CertificateDer]) -> Vec<Certificate> {
    all.iter().flat_map(parse).collect()
}

fn has(certificate: &Certificate, id: x509_cert::der::oid::ObjectIdentifier) -> bool {
    certificate.tbs_certificate.extensions.iter().flatten().any(|extension| extension.extn_id == id)
}

fn extension<'a, T: Decode<'a> + AssociatedOid>(certificate: &'a Certificate) -> Option<T> {
    certificate.tbs_certificate.get().ok().flatten().map(|(_, value)| value)
}

fn is_in_date(certificate: &Certificate, now: UnixTime) -> bool {
    let dates = certificate.tbs_certificate.validity;
    (dates.not_before.to_unix_duration().as_secs()..=dates.not_after.to_unix_duration().as_secs())
        .contains(&now.as_secs())
}

/// Whether it may be in a server's chain now, and demands nothing that is not checked here.
fn is_usable(certificate: &Certificate, now: UnixTime) -> bool {
    let known = [BasicConstraints::OID, ExtendedKeyUsage::OID, KeyUsage::OID, SubjectAltName::OID];
    let mut extensions = certificate.tbs_certificate.extensions.iter().flatten();
    is_in_date(certificate, now)
        && extensions.all(|extension| !extension.critical || known.contains(&extension.extn_id))
        && extension::<ExtendedKeyUsage>(certificate).is_none_or(|uses| uses.0.contains(&ID_KP_SERVER_AUTH))
}

fn leads_to_a_root(
    leaf: &Certificate,
    intermediates: &[Certificate],
    roots: &[Certificate],
    now: UnixTime,
) -> bool {
    let mut current = Some(leaf).filter(|leaf| is_usable(leaf, now));
    for below in 0..MOST_ISSUERS {
        let Some(child) = current.filter(|child| !roots.contains(child)) else { break };
        let may_issue = |issuer: &Certificate| match extension::<BasicConstraints>(issuer) {
            Some(basic) => basic.ca && basic.path_len_constraint.is_none_or(|most| below <= most),
            None => issuer.tbs_certificate.version == Version::V1 && roots.contains(issuer),
        };
        current = roots.iter().chain(intermediates).find(|issuer| {
            is_usable(issuer, now)
                && may_issue(issuer)
                && extension::<KeyUsage>(issuer).is_none_or(|uses| uses.key_cert_sign())
                && has_issued(issuer, child)
        });
    }
    current.is_some_and(|top| roots.contains(top))
}

fn has_issued(issuer: &Certificate, child: &Certificate) -> bool {
    let used = contents(&child.signature_algorithm);
    let algorithms =
        ALGORITHMS.all.iter().copied().filter(|algorithm| *algorithm.signature_alg_id() == *used);
    let is_signed = |message: Vec<u8>| has_signed(issuer, algorithms, &message, child.signature.raw_bytes());
    issuer.tbs_certificate.subject == child.tbs_certificate.issuer
        && child.tbs_certificate.to_der().is_ok_and(is_signed)
}

fn has_signed(
    signer: &Certificate,
    algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    let kind = contents(&key.algorithm);
    algorithms.filter(|algorithm| *algorithm.public_key_alg_id() == *kind).any(|algorithm| {
        algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok()
    })
}

/// Without its tag and length, which is how rustls names algorithms.
fn contents(value: &impl EncodeValue) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.encode_value(&mut bytes).map(|()| bytes).unwrap_or_default()
}

/// The Common Name counts only if no alternative name is of the host's kind, a name or an address.
fn names(leaf: &Certificate, host: &str) -> bool {
    let address = host.parse::<IpAddr>().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let alternatives = extension::<SubjectAltName>(leaf).map(|names| names.0).unwrap_or_default();
    let is_host = |name: &GeneralName| match name {
        GeneralName::DnsName(name) => matches(name.as_bytes(), host),
        GeneralName::IpAddress(bytes) => Some(bytes.as_bytes()) == address.as_deref(),
        _ => false,
    };
    let is_of_its_kind = |name: &GeneralName| match name {
        GeneralName::DnsName(_) => address.is_none(),
        GeneralName::IpAddress(_) => address.is_some(),
        _ => false,
    };
    let mut subject = leaf.tbs_certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let common_name = subject.find(|part| part.oid == COMMON_NAME);
    alternatives.iter().any(is_host)
        || !alternatives.iter().any(is_of_its_kind)
            && common_name.is_some_and(|name| matches(name.value.value(), host))
}

/// A leading `*` stands for one label.
fn matches(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}
