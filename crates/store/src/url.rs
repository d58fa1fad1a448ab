//! Reads the database's URL. The driver would drop an unknown option, and so connect without a misspelt `sslmode`.

use std::net::IpAddr;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use crate::error::{Error, Result};

#[rustfmt::skip]
const OPTIONS: [&str; 11] = [
    "sslmode", "sslrootcert", "sslcert", "sslkey", "host", "hostaddr", "port", "dbname", "user", "password", "options",
];
/// The driver takes these too.
#[rustfmt::skip]
const OTHER_OPTIONS: [&str; 7] = [
    "ssl-mode", "ssl-root-cert", "ssl-ca", "ssl-cert", "ssl-key", "application_name", "statement-cache-capacity",
];
/// libpq has these and the driver does not. Providers put them in the URLs that they hand out.
#[rustfmt::skip]
const UNUSED_OPTIONS: [&str; 39] = [
    "channel_binding", "client_encoding", "connect_timeout", "fallback_application_name", "gssdelegation", "gssencmode",
    "gsslib", "keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval", "krbsrvname",
    "load_balance_hosts", "max_protocol_version", "min_protocol_version", "oauth_client_id", "oauth_client_secret",
    "oauth_issuer", "oauth_scope", "passfile", "replication", "require_auth", "requirepeer", "requiressl",
    "scram_client_key", "scram_server_key", "service", "ssl", "ssl_max_protocol_version", "ssl_min_protocol_version",
    "sslcertmode", "sslcompression", "sslcrl", "sslcrldir", "sslnegotiation", "sslpassword", "sslsni",
    "target_session_attrs", "tcp_user_timeout",
];

pub(crate) fn parse(text: &str) -> Result<PgConnectOptions> {
    let has_scheme = ["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme));
    let given = Url::parse(text).ok().filter(|_| has_scheme).ok_or(Error::InvalidUrl)?;
    let mut url = given.clone();
    url.set_query(None);
    // Where a password has an unescaped `?` or `&`, its rest looks like options.
    let mut may_be_password = given.query().is_some_and(|query| query.contains('@')) && given.password().is_none();
    for (index, (key, value)) in given.query_pairs().enumerate() {
        let is_setting = key.starts_with("options[") && key.ends_with(']');
        if UNUSED_OPTIONS.contains(&&*key) {
            tracing::warn!("the option {key} of the database's URL has no effect");
        } else if is_setting || OPTIONS.contains(&&*key) || OTHER_OPTIONS.contains(&&*key) {
            check_value(&key, &key, &value, may_be_password)?;
            url.query_pairs_mut().append_pair(&key, &value);
        } else {
            let name = quoted(&key, may_be_password).unwrap_or_else(|| format!("number {}", index + 1));
            return Err(Error::InvalidOption(format!("option {name} is unknown; expected {}", OPTIONS.join(", "))));
        }
        may_be_password |= key == "password";
    }
    for (variable, key) in [("PGSSLMODE", "sslmode"), ("PGPORT", "port"), ("PGHOSTADDR", "hostaddr")] {
        let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
        value.map_or(Ok(()), |value| check_value(variable, key, &value, false))?;
    }
    PgConnectOptions::from_url(&url).map_err(|_| Error::InvalidUrl)
}

fn check_value(name: &str, key: &str, value: &str, may_be_password: bool) -> Result<()> {
    let expected = match key {
        "sslmode" | "ssl-mode" if value.parse::<PgSslMode>().is_err() => {
            "disable, allow, prefer, require, verify-ca or verify-full"
        }
        "port" if value.parse::<u16>().is_err() => "a port number",
        "hostaddr" if value.parse::<IpAddr>().is_err() => "an IP address",
        "statement-cache-capacity" if value.parse::<usize>().is_err() => "a number",
        _ => return Ok(()),
    };
    let value = quoted(value, may_be_password).unwrap_or_else(|| "something else".into());
    Err(Error::InvalidOption(format!("{name} must be {expected}, and is {value}")))
}

/// `None` unless it is one word: with the wrong separator, it would take in the options after it.
fn quoted(text: &str, may_be_password: bool) -> Option<String> {
    let is_word = text.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character));
    (is_word && !may_be_password).then(|| format!("{text:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_option_or_value_is_named_and_the_password_is_not() {
        for (url, expected) in [
            ("ann:hunter2@db/berth?sslmod=require", r#"option "sslmod" is unknown"#),
            ("ann:hunter2@db/berth?SSLMODE=require", r#"option "SSLMODE" is unknown"#),
            ("ann:hunter2@db/berth?sslmode=requre", r#"verify-full, and is "requre""#),
            ("db/berth?port=x", r#"port must be a port number, and is "x""#),
            ("db/berth?pasword=hunter2", r#"option "pasword" is unknown"#),
            ("db/berth?sslmode=require;password=hunter2", "sslmode must be"),
            ("db/berth?password=a&hunter2", "option number 2 is unknown"),
            ("ann:1?hunter2=x@db/berth", "option number 1 is unknown"),
        ] {
            let error = parse(&format!("postgres://{url}")).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{url}: {error}");
        }
    }

    #[test]
    fn the_options_of_libpq_and_of_the_driver_are_accepted() {
        let query = "connect_timeout=5&ssl-mode=VERIFY-FULL&channel_binding=require&options=-c%20a%3Db&options[c]=d";
        let options = parse(&format!("postgresql://db/berth?{query}")).unwrap();
        assert!(matches!(options.get_ssl_mode(), PgSslMode::VerifyFull));
        assert_eq!(options.get_options(), Some("-c a=b -c c=d"));
    }
}
