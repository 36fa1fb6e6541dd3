//! Whether a certificate names a host, by libpq's rules. Unlike the web's, they know of the Common Name.

use std::net::IpAddr;

use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

/// The Common Name counts only if no alternative name is of the host's kind, a name or an address.
pub fn names(leaf: &Certificate, host: &str) -> bool {
    let address = host.parse::<IpAddr>().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let Ok(alternatives) = leaf.tbs_certificate.get::<SubjectAltName>() else { return false };
    let alternatives = alternatives.map(|(_, names)| names.0).unwrap_or_default();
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
