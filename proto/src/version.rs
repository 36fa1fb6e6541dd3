//! Which builds of Gangway work together.

use std::fmt;

use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::service::Interceptor;
use tonic::{Request, Status};

/// The number of the protocol that this build speaks. CONTRIBUTING.md says when to raise it.
pub const PROTOCOL: u32 = 1;
/// The oldest protocol that this build works with.
pub const OLDEST_PROTOCOL: u32 = 1;

const _: () = assert!(OLDEST_PROTOCOL < PROTOCOL || PROTOCOL == 1, "adjacent versions must work together");

/// The header that holds a [`Version`]. Builds from before protocols were numbered put only their release there.
const KEY: &str = "gangway-version";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    /// Such as `0.2.0`. It is only for people to read.
    pub release: String,
    pub protocol: u32,
    pub oldest: u32,
}

impl Version {
    pub fn own() -> Version {
        Version { release: env!("CARGO_PKG_VERSION").into(), protocol: PROTOCOL, oldest: OLDEST_PROTOCOL }
    }

    /// A peer that names no protocol has protocol 0, which nothing works with.
    pub fn of_peer(headers: &MetadataMap) -> Version {
        let text = headers.get(KEY).and_then(|value| value.to_str().ok()).unwrap_or("unknown");
        let number = |name| text.split(' ').find_map(|word| word.strip_prefix(name)?.parse().ok());
        let protocol = number("protocol=").unwrap_or(0);
        let release = format!("{:.40}", text.split(' ').next().unwrap_or_default());
        Version { release, protocol, oldest: number("oldest=").unwrap_or(protocol) }
    }

    /// Adds its header, unless there is one.
    pub fn announce(&self, headers: &mut MetadataMap) {
        let Version { release, protocol, oldest } = self;
        if !headers.contains_key(KEY)
            && let Ok(value) =
                AsciiMetadataValue::try_from(format!("{release} protocol={protocol} oldest={oldest}"))
        {
            headers.insert(KEY, value);
        }
    }

    pub fn works_with(&self, other: &Version) -> bool {
        self.protocol >= other.oldest && other.protocol >= self.oldest
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gangway {} (protocol {})", self.release, self.protocol)
    }
}

/// Takes each side with what to call it. The error names both versions, and says which side to upgrade.
pub fn check(one: (&str, &Version), other: (&str, &Version)) -> Result<(), String> {
    if one.1.works_with(other.1) {
        return Ok(());
    }
    let ((older_side, older), (newer_side, newer)) =
        if one.1.protocol < other.1.protocol { (one, other) } else { (other, one) };
    Err(format!(
        "{newer_side} runs {newer} and {older_side} {older}, which are too far apart; upgrade {older_side} to \
         protocol {} or later, or roll {newer_side} back",
        newer.oldest
    ))
}

/// Guards the exchange. Two executors that both work with the scheduler can still be too far from each other.
#[derive(Clone)]
pub struct RequireNearVersion<I>(pub I);

impl<I: Interceptor> Interceptor for RequireNearVersion<I> {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let request = self.0.call(request)?;
        let caller = Version::of_peer(request.metadata());
        check(("the called executor", &Version::own()), ("the calling executor", &caller))
            .map_err(Status::failed_precondition)?;
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(protocol: u32, oldest: u32) -> Version {
        Version { release: format!("0.{protocol}.0"), protocol, oldest }
    }

    #[test]
    fn adjacent_versions_work_in_both_directions_and_others_name_the_one_to_upgrade() {
        let (old, middle, new) = (version(3, 2), version(4, 3), version(5, 4));
        for (one, other) in [(&old, &middle), (&middle, &old), (&middle, &new), (&new, &new)] {
            assert_eq!(check(("a", one), ("b", other)), Ok(()));
        }
        let refusal = "b runs Gangway 0.5.0 (protocol 5) and a Gangway 0.3.0 (protocol 3), which are too far apart; \
                       upgrade a to protocol 4 or later, or roll b back";
        assert_eq!(check(("a", &old), ("b", &new)), Err(refusal.into()));
        assert_eq!(check(("b", &new), ("a", &old)), Err(refusal.into()));
    }

    #[test]
    fn the_header_keeps_its_form_and_may_gain_words() {
        let mut headers = MetadataMap::new();
        assert!(!Version::of_peer(&headers).works_with(&Version::own()));
        version(7, 6).announce(&mut headers);
        assert_eq!(headers.get("gangway-version").unwrap(), "0.7.0 protocol=7 oldest=6");
        headers.insert(KEY, "0.7.0 flavour=x protocol=7 oldest=6".parse().unwrap());
        assert_eq!(Version::of_peer(&headers), version(7, 6));
        headers.insert(KEY, "0.1.0".parse().unwrap());
        assert_eq!(Version::of_peer(&headers), Version { release: "0.1.0".into(), protocol: 0, oldest: 0 });
    }
}
