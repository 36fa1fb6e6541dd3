//! libpq's connection parameters, from a URL and then from the `PG*` variables.
//!
//! No error quotes a value, since it can be a password, or part of one that was not percent-encoded.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;

const VARIABLES: [(&str, &str); 31] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", "PGREQUIRESSL"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcompression", "PGSSLCOMPRESSION"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

/// Each is taken out by the code that honours it, and any that is left is refused.
pub struct Parameters(BTreeMap<String, String>);

impl Parameters {
    pub fn new(url: &str, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Parameters> {
        let mut given = parse(url.trim())?;
        for (name, from) in VARIABLES {
            if let Some(value) = variable(from) {
                given.entry(name.into()).or_insert(value);
            }
        }
        given.retain(|_, value| !value.is_empty());
        Ok(Parameters(given))
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub fn path(&mut self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from)
    }

    pub fn list(&mut self, name: &str) -> Vec<String> {
        self.text(name).map_or_else(Vec::new, |list| list.split(',').map(|item| item.trim().into()).collect())
    }

    pub fn number<T: FromStr>(&mut self, name: &str) -> anyhow::Result<Option<T>> {
        let parse =
            |text: String| text.trim().parse().map_err(|_| anyhow!("{} is not a number", label(name)));
        self.text(name).map(parse).transpose()
    }

    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> anyhow::Result<Option<T>> {
        let Some(given) = self.text(name) else { return Ok(None) };
        match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&given)) {
            Some(&(_, chosen)) => Ok(Some(chosen)),
            None => {
                let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
                bail!("{} can only be one of: {}", label(name), words.join(", "))
            }
        }
    }

    /// For a parameter whose `words` all describe what Gangway does anyway.
    pub fn allow(&mut self, name: &str, words: &[&str]) -> anyhow::Result<()> {
        self.choice(name, &words.iter().map(|&word| (word, ())).collect::<Vec<_>>()).map(drop)
    }

    pub fn refuse_the_rest(self) -> anyhow::Result<()> {
        self.0.keys().next().map_or(Ok(()), |name| bail!("{} is not supported", label(name)))
    }
}

fn label(name: &str) -> String {
    match VARIABLES.iter().find(|&&(known, _)| known == name) {
        Some((_, variable)) => format!("`{name}` (or {variable})"),
        None => format!("`{}`", name.escape_debug()),
    }
}

/// `postgres://USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE?NAME=VALUE&...`, of which any part may be left out.
fn parse(url: &str) -> anyhow::Result<BTreeMap<String, String>> {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
    let rest = rest.context("it must be a URL such as postgres://USER@HOST/DATABASE")?;
    // A password may have `@`, `?` or `/` in it, and so may a database's name or a parameter.
    let before = |end: &[char]| rest.split(end).next().unwrap_or_default();
    let at = before(&['/', '=']).rfind('@').or_else(|| before(&['?']).find('@'));
    let (login, rest) = at.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
    let ((user, password), (rest, query)) = (halves(login, ':'), halves(rest, '?'));
    let (servers, database) = halves(rest, '/');
    let (hosts, ports): (Vec<_>, Vec<_>) = servers
        .split(',')
        .map(|server| match server.strip_prefix('[').and_then(|server| server.split_once(']')) {
            Some((address, port)) => (address, port.trim_start_matches(':')),
            None => halves(server, ':'),
        })
        .unzip();
    ensure!(
        ports.iter().all(|port| port.is_empty() || port.parse::<u16>().is_ok()),
        "its port is not a number; percent-encode a password that has punctuation"
    );
    let decode = |text: &str| {
        anyhow::Ok(
            percent_decode_str(text).decode_utf8().context("it is not UTF-8 once decoded")?.into_owned(),
        )
    };
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    let mut given = BTreeMap::new();
    for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        given.insert(name.into(), decode(value)?);
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = match pair.split_once('=').context("one of its parameters has no `=`")? {
            // JDBC's spelling, which libpq takes too.
            ("ssl", "true") => ("sslmode", "require"),
            pair => pair,
        };
        given.insert(decode(name)?, decode(value)?);
    }
    Ok(given)
}

fn halves(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_comes_before_variables_and_its_query_before_the_rest() {
        let read = |url| {
            let variable = |name: &str| ["PGUSER", "PGPORT"].contains(&name).then(|| "env".into());
            let pairs = Parameters::new(url, variable).unwrap().0.into_iter();
            pairs.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
        };
        for (url, expected) in [
            ("postgres://", "port=env user=env"),
            ("postgresql://u:p%40@[::1]:1,b/d\n", "dbname=d host=::1,b password=p@ port=1, user=u"),
            ("postgres://u:a?b@c@h/d@e", "dbname=d@e host=h password=a?b@c port=env user=u"),
            ("postgres://u:a/b=@h:1/d", "dbname=d host=h password=a/b= port=1 user=u"),
            ("postgres://h:1?user=a@b&host=%2Frun&ssl=true", "host=/run port=1 sslmode=require user=a@b"),
        ] {
            assert_eq!(read(url), expected);
        }
    }
}
