//! The access file: which credential belongs to which caller.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_runtime::Identity;
use http::HeaderValue;
use serde::{Deserialize, Deserializer};

use super::method::Role;
use super::options::AccessError;
use super::tls::CertificateNames;

const MIN_TOKEN_BYTES: usize = 16;
const EVERY_CLUSTER: &str = "*";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct File {
    replica_token: Option<String>,
    replica_token_file: Option<PathBuf>,
    callers: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    name: String,
    token: Option<String>,
    token_file: Option<PathBuf>,
    certificate_name: Option<String>,
    roles: Vec<Role>,
    clusters: Vec<String>,
    #[serde(default, deserialize_with = "present")]
    queues: Option<Vec<String>>,
    max_calls: Option<NonZeroU32>,
    #[serde(rename = "callMemoryMiB")]
    call_memory_mib: Option<NonZeroU32>,
}

/// What one caller may take of a replica, where its entry says.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct CallerLimits {
    pub(crate) max_calls: Option<NonZeroU32>,
    pub(crate) call_memory_mib: Option<NonZeroU32>,
}

/// Reads a key with no value as an empty list, so that only leaving the key out means no limit.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    Option::deserialize(deserializer).map(|list| Some(list.unwrap_or_default()))
}

#[derive(Clone)]
pub(super) struct Account {
    pub(super) identity: Arc<Identity>,
    roles: Arc<[Role]>,
    limits: CallerLimits,
}

impl Account {
    pub(super) fn is_admin_or_one_of(&self, roles: &[Role]) -> bool {
        self.roles.iter().any(|role| *role == Role::Admin || roles.contains(role))
    }
}

/// Tokens are compared by their hashes, so the time that a look-up takes says nothing about them.
#[derive(Default)]
pub(super) struct Directory {
    names: HashMap<String, Account>,
    tokens: HashMap<blake3::Hash, Account>,
    certificates: HashMap<String, Account>,
    replica: Option<(blake3::Hash, HeaderValue)>,
}

impl Directory {
    /// Adds all that it reads to `contents`.
    pub(super) fn load(path: &Path, contents: &mut blake3::Hasher) -> Result<Self, AccessError> {
        let text = fs::read_to_string(path).map_err(|error| AccessError::new(path, error))?;
        let directory =
            Self::parse(&text, path.parent().unwrap_or(path)).map_err(|problem| AccessError::new(path, problem))?;
        let tokens = directory.tokens.iter().map(|(token, account)| (account.identity.name.as_str(), token));
        let tokens: BTreeMap<_, _> = tokens.chain(directory.replica.iter().map(|(token, _)| ("", token))).collect();
        tokens.values().fold(contents.update(text.as_bytes()), |contents, token| contents.update(token.as_bytes()));
        Ok(directory)
    }

    fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        // The parser's own message quotes the text around the fault, which may be a token.
        let file: File = serde_saphyr::from_str(text).map_err(|error| {
            let place = error.location().map(|at| format!("line {}, column {}: ", at.line(), at.column()));
            format!(
                "{}expected replicaToken or replicaTokenFile, and callers, each with name, a credential (token, \
                 tokenFile or certificateName), roles (audit-reader, scheduler, agent or admin), clusters and optionally \
                 queues, maxCalls and callMemoryMiB",
                place.unwrap_or_default()
            )
        })?;
        let mut directory = Self::default();
        let replica_token = read_token(file.replica_token, file.replica_token_file, folder);
        if let Some(token) = replica_token.map_err(|problem| format!("replicaToken: {problem}"))? {
            let mut header: HeaderValue =
                format!("Bearer {token}").parse().map_err(|_| "replicaToken: it cannot be sent in a header")?;
            header.set_sensitive(true);
            directory.replica = Some((blake3::hash(token.as_bytes()), header));
        }
        for (index, entry) in file.callers.into_iter().enumerate() {
            directory.add(entry, folder).map_err(|problem| format!("callers[{index}]: {problem}"))?;
        }
        Ok(directory)
    }

    fn add(&mut self, entry: Entry, folder: &Path) -> Result<(), String> {
        let Entry { name, token, token_file, certificate_name, roles, clusters, queues, max_calls, call_memory_mib } =
            entry;
        let token = read_token(token, token_file, folder)?;
        require((1..=253).contains(&name.len()) && is_visible_ascii(&name), "name must be ASCII without spaces")?;
        require(name != Identity::SYSTEM && name != Identity::ANONYMOUS, "this name is reserved")?;
        require(token.is_some() || certificate_name.is_some(), "token, tokenFile or certificateName is needed")?;
        require(!roles.is_empty(), "roles is empty")?;
        require(!clusters.is_empty(), "clusters is empty; write [\"*\"] for every cluster")?;
        require(
            clusters.iter().all(|cluster| cluster == EVERY_CLUSTER || !cluster.contains('*')),
            "clusters holds a pattern; give whole names, or \"*\"",
        )?;
        if let Some(queues) = &queues {
            require(!queues.is_empty(), "queues is empty; leave it out for no limit")?;
            let is_name = |queue: &String| queue.splitn(2, '/').all(|part| berth_manifest::validate_name(part).is_ok());
            require(queues.iter().all(is_name), "queues must list whole names; leave it out for no limit")?;
        }

        let everywhere = clusters.iter().any(|cluster| cluster == EVERY_CLUSTER);
        let clusters = (!everywhere).then(|| clusters.into_iter().collect());
        let identity = Identity { name: name.clone(), clusters, queues: queues.map(FromIterator::from_iter) };
        let account = Account {
            identity: Arc::new(identity),
            roles: roles.into(),
            limits: CallerLimits { max_calls, call_memory_mib },
        };
        if let Some(token) = token {
            let taken = self.tokens.insert(blake3::hash(token.as_bytes()), account.clone()).is_some();
            require(!taken && !self.is_replica_token(&token), "its token is already in use")?;
        }
        if let Some(certificate_name) = certificate_name {
            let taken = self.certificates.insert(certificate_name, account.clone()).is_some();
            require(!taken, "its certificateName is already in use")?;
        }
        require(self.names.insert(name, account).is_none(), "its name is already in use")
    }

    pub(super) fn by_name(&self, name: &str) -> Option<Account> {
        if name == Identity::SYSTEM {
            return Some(Account {
                identity: Identity::system(),
                roles: [Role::Admin].into(),
                limits: CallerLimits::default(),
            });
        }
        self.names.get(name).cloned()
    }

    /// `None` for the only caller, unless its entry sets a limit.
    pub(super) fn limits_of(&self, name: &str) -> Option<CallerLimits> {
        Some(self.names.get(name)?.limits).filter(|limits| self.names.len() > 1 || *limits != CallerLimits::default())
    }

    pub(super) fn by_token(&self, token: &str) -> Option<Account> {
        self.tokens.get(&blake3::hash(token.as_bytes())).cloned()
    }

    pub(super) fn by_certificate(&self, names: &CertificateNames) -> Option<Account> {
        names.iter().find_map(|name| self.certificates.get(name)).cloned()
    }

    pub(super) fn is_replica_token(&self, token: &str) -> bool {
        self.replica.as_ref().is_some_and(|(hash, _)| *hash == blake3::hash(token.as_bytes()))
    }

    pub(super) fn replica_authorization(&self) -> Option<&HeaderValue> {
        self.replica.as_ref().map(|(_, header)| header)
    }
}

fn read_token(inline: Option<String>, file: Option<PathBuf>, folder: &Path) -> Result<Option<String>, String> {
    let token = match (inline, file) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err("give the token or its file, not both".to_owned()),
        (Some(token), None) => token,
        (None, Some(file)) => {
            fs::read_to_string(folder.join(file)).map_err(|error| format!("cannot read the token's file: {error}"))?
        }
    };
    let token = token.trim();
    if token.len() < MIN_TOKEN_BYTES || !is_visible_ascii(token) {
        return Err(format!("a token must be at least {MIN_TOKEN_BYTES} ASCII characters without spaces"));
    }
    Ok(Some(token.to_owned()))
}

fn is_visible_ascii(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn require(condition: bool, problem: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(problem.to_owned()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_faulty_file_is_refused_without_being_quoted() {
        let good = "{name: a, token: TOKEN, roles: [admin], clusters: [x]}";
        let cases = [
            (format!("callers: [{good}, {}]", good.replace("name: a", "name: b")), "callers[1]: its token is already"),
            (format!("callers: [{good}, {}]", good.replace("TOKEN", "TOKEN2")), "callers[1]: its name is already"),
            (format!("{{replicaToken: TOKEN, callers: [{good}]}}"), "callers[0]: its token is already"),
            (format!("callers: [{}]", good.replace("TOKEN", "short")), "at least 16"),
            (format!("callers: [{}]", good.replace("token: TOKEN, ", "")), "certificateName is needed"),
            (format!("callers: [{}]", good.replace("name: a", "name: berth")), "reserved"),
            (format!("callers: [{}]", good.replace("[x]", "[]")), "clusters is empty"),
            (format!("callers: [{}]", good.replace("[x]", "['eu-*']")), "pattern"),
            (format!("callers: [{}]", good.replace("[x]", "[x], queues: []")), "queues is empty"),
            (format!("callers: [{}]", good.replace("[x]", "[x], queues: null")), "queues is empty"),
            (format!("callers: [{}]", good.replace("[x]", "[x], queues: ['*']")), "whole names"),
            (format!("callers: [{}]", good.replace("[admin]", "[TOKEN]")), "line 1"),
            (format!("callers: [{}]", good.replace("token: TOKEN", "token:TOKEN")), "line 1"),
            (format!("callers: [{}]", good.replace("token:", "tokenFile:")), "cannot read"),
        ];
        for (text, expected) in cases {
            let text = text.replace("TOKEN", "a-secret-of-some-length");
            let problem = Directory::parse(&text, Path::new("/nonexistent")).err().expect(&text);
            assert!(problem.contains(expected) && !problem.contains("a-secret"), "{text}: {problem}");
        }
    }
}
