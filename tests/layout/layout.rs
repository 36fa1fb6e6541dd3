//! Reads the source of every library and program in the workspace, and checks how it is divided into modules.
//! Code under `#[cfg(test)]` does not count, since a test may use anything.

mod circles;
mod made_up;
mod modules;
mod read;
mod spread;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::modules::Crate;

#[test]
fn no_modules_import_each_other_in_a_circle() {
    check(
        circles::find,
        "Move what both sides need into a module of its own, which imports neither of them.",
    );
}

#[test]
fn the_methods_of_each_type_are_in_one_file() {
    check(spread::find, "Keep the methods together, or give a part of the type's state a type of its own.");
}

fn check(find: fn(&Crate) -> Vec<String>, advice: &str) {
    let (workspace, roots) = crate_roots();
    assert!(roots.iter().any(|root| root == Path::new("common/src/lib.rs")), "cargo lists only {roots:?}");
    let mut faults = Vec::new();
    for root in roots {
        faults.extend(find(&read::whole_crate(&root, &|file| {
            std::fs::read_to_string(workspace.join(file)).ok()
        })));
    }
    assert!(faults.is_empty(), "\n\n{}\n{advice}\n", faults.join("\n"));
}

/// The workspace's folder, and within it the first file of each library and program.
fn crate_roots() -> (PathBuf, Vec<PathBuf>) {
    let cargo =
        Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    assert!(cargo.status.success(), "{}", String::from_utf8_lossy(&cargo.stderr));
    let metadata: Value = serde_json::from_slice(&cargo.stdout).unwrap();
    let workspace = Path::new(metadata["workspace_root"].as_str().unwrap());
    let packages = metadata["packages"].as_array().unwrap();
    let roots = packages
        .iter()
        .flat_map(|package| package["targets"].as_array().unwrap())
        .filter(|target| target["kind"][0] == "lib" || target["kind"][0] == "bin")
        .map(|target| {
            Path::new(target["src_path"].as_str().unwrap()).strip_prefix(workspace).unwrap().to_owned()
        });
    (workspace.to_owned(), roots.collect())
}
