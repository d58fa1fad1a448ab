//! The rules of the server's structure that the compiler does not enforce. It enforces the order of the crates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const CRATES: [&str; 10] =
    ["api", "audit", "embedded", "fleet", "runtime", "server", "store", "telemetry", "web", "wire"];

/// A module's path within its crate. The root's is empty.
type Module = Vec<String>;
type Sources = BTreeMap<Module, String>;

#[test]
fn no_crate_of_the_server_has_an_import_circle() {
    for name in CRATES {
        assert_eq!(in_circles(&sources(name)), [""; 0], "in crates/{name}");
    }
}

#[test]
fn only_the_api_and_the_peer_transport_know_tonic() {
    let mut users = Vec::new();
    for name in CRATES.into_iter().filter(|name| *name != "api") {
        let knowing = sources(name).into_iter().filter(|(_, text)| text.contains("tonic::"));
        users.extend(knowing.map(|(module, _)| format!("{name}::{}", module.join("::"))));
    }
    assert_eq!(users, ["runtime::peer"]);
}

#[test]
fn a_circle_is_found_however_its_imports_are_spelled() {
    let check = |files: &[(&str, &str)]| {
        let module = |path: &str| path.split_terminator("::").map(String::from).collect();
        in_circles(&files.iter().map(|(path, text)| (module(path), text.to_string())).collect())
    };
    assert_eq!(check(&[("a", "use crate::{b::B, c};"), ("b", "fn f() { m!(super::a::A) }"), ("c", "")]), ["a", "b"]);
    assert_eq!(check(&[("a", "pub use x::X;"), ("a::x", "use super::Shared;")]), ["a", "a::x"]);
    assert_eq!(check(&[("a", ""), ("a::x", "use crate::b;"), ("a::y", ""), ("b", "use crate::a::y::Y;")]), ["a", "b"]);
    assert_eq!(check(&[("a", "use crate::b;"), ("b", "// crate::a\nmod tests { use crate::a; }")]), [""; 0]);
}

/// Every module of a crate but its tests.
fn sources(name: &str) -> Sources {
    let mut found = Sources::new();
    let mut folders = vec![(Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").join(name).join("src"), vec![])];
    while let Some((folder, parent)) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let own = (!["lib", "mod"].contains(&stem)).then(|| stem.to_owned());
            let module: Module = parent.iter().cloned().chain(own).collect();
            if stem == "tests" {
                continue;
            } else if path.is_dir() {
                folders.push((path, module));
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                found.insert(module, fs::read_to_string(path).unwrap());
            }
        }
    }
    found
}

/// The modules that import themselves by way of others. Towards the outside, a module includes its children.
fn in_circles(sources: &Sources) -> Vec<String> {
    let mut imports = BTreeMap::<Module, BTreeSet<Module>>::new();
    for (module, text) in sources {
        let mut named = Vec::new();
        scan(&tokens(text.parse().unwrap()), module, sources, &mut named);
        for other in named.iter().filter(|other| *other != module) {
            let depth = module.iter().zip(other).take_while(|(a, b)| a == b).count() + 1;
            let [from, to] = [module, other].map(|path| path.iter().take(depth).cloned().collect());
            imports.entry(from).or_default().insert(to);
        }
    }
    let reaches_itself = |start: &&Module| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![*start]);
        while let Some(module) = next.pop() {
            next.extend(imports.get(module).into_iter().flatten().filter(|other| seen.insert(*other)));
        }
        seen.contains(start)
    };
    imports.keys().filter(reaches_itself).map(|module| module.join("::")).collect()
}

fn tokens(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

/// Adds the module that each path in `code` leads to. Reading tokens, not syntax, finds the paths in macros too.
fn scan(code: &[TokenTree], module: &Module, sources: &Sources, named: &mut Vec<Module>) {
    for (index, token) in code.iter().enumerate() {
        let follows = |words: [&str; 2]| code[..index].iter().rev().take(2).rev().map(ToString::to_string).eq(words);
        match token {
            TokenTree::Group(_) if follows(["mod", "tests"]) || follows([":", ":"]) => {}
            TokenTree::Group(group) => scan(&tokens(group.stream()), module, sources, named),
            TokenTree::Ident(_) if !follows([":", ":"]) && after_separator(&code[index + 1..]).is_some() => {
                resolve(&code[index..], module.clone(), sources, named);
            }
            _ => {}
        }
    }
}

fn after_separator(code: &[TokenTree]) -> Option<&[TokenTree]> {
    match code {
        [TokenTree::Punct(a), TokenTree::Punct(b), rest @ ..] if [a.as_char(), b.as_char()] == [':', ':'] => Some(rest),
        _ => None,
    }
}

/// Follows `path` from the module `at`, for as long as it names modules.
fn resolve(path: &[TokenTree], mut at: Module, sources: &Sources, named: &mut Vec<Module>) {
    match path.first() {
        Some(TokenTree::Group(list)) if list.delimiter() == Delimiter::Brace => {
            for item in tokens(list.stream()).split(|token| token.to_string() == ",").filter(|item| !item.is_empty()) {
                resolve(item, at.clone(), sources, named);
            }
        }
        Some(TokenTree::Ident(word)) => {
            match word.to_string().as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                child if sources.contains_key(&[&at[..], &[child.into()]].concat()) => at.push(child.into()),
                _ => return named.push(at),
            }
            resolve(after_separator(&path[1..]).unwrap_or_default(), at, sources, named);
        }
        _ => named.push(at),
    }
}
