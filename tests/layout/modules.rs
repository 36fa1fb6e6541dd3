//! A crate's modules, and what each name in them stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// The names that lead to a module from the crate's root. The root's own is empty.
pub type ModulePath = Vec<String>;

/// A path as the source has it, such as `super::jobs::Job`.
#[derive(Clone)]
pub struct Mention {
    pub path: Vec<String>,
    pub line: usize,
}

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// The names of its own items, apart from modules.
    pub defines: BTreeSet<String>,
    /// The path behind each name that a `use` brings in.
    pub imports: BTreeMap<String, Vec<String>>,
    /// The path before each `::*`.
    pub globs: Vec<Vec<String>>,
    /// What it depends on: its private imports, and the paths in its code.
    pub mentions: Vec<Mention>,
    /// Each `pub use`.
    pub exports: Vec<Mention>,
    /// The type of each `impl` that is not of a trait.
    pub impls: Vec<Mention>,
}

/// Where something is defined, whatever re-exports lead to it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Definition {
    pub module: ModulePath,
    /// `None` for the module itself.
    pub item: Option<String>,
}

/// The names that are being looked up, so that two globs that lead to each other are not followed for ever.
type Trail = Vec<(ModulePath, String)>;

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<ModulePath, Module>,
}

impl Crate {
    /// What `path` means in the module `from`. `None` for a local name, or one from another crate.
    pub fn resolve(&self, from: &[String], path: &[String]) -> Option<Definition> {
        self.follow(from, path, false, &mut Trail::new())
    }

    /// `goes_on` says that more of the path follows, so that its last name is not a function's.
    fn follow(
        &self,
        from: &[String],
        path: &[String],
        goes_on: bool,
        trail: &mut Trail,
    ) -> Option<Definition> {
        let mut module = from.to_vec();
        for (position, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ if position > 0 && !self.has_name(&module, name, trail) => {
                    // A macro has made it.
                    return Some(Definition { module, item: Some(name.clone()) });
                }
                _ => match self.look_up(&module, name, goes_on || position + 1 < path.len(), trail)? {
                    Definition { module: inner, item: None } => module = inner,
                    item => return Some(item),
                },
            }
        }
        Some(Definition { module, item: None })
    }

    fn has_name(&self, module: &[String], name: &str, trail: &mut Trail) -> bool {
        self.modules[module].imports.contains_key(name) || self.look_up(module, name, false, trail).is_some()
    }

    fn look_up(&self, module: &[String], name: &str, goes_on: bool, trail: &mut Trail) -> Option<Definition> {
        let inner = [module, &[name.to_owned()]].concat();
        let child = self.modules.contains_key(&inner).then_some(Definition { module: inner, item: None });
        let step = (module.to_vec(), name.to_owned());
        if (goes_on && child.is_some()) || trail.contains(&step) {
            return child;
        }
        let Module { defines, imports, globs, .. } = &self.modules[module];
        trail.push(step);
        let found = if defines.contains(name) {
            Some(Definition { module: module.to_vec(), item: Some(name.to_owned()) })
        } else if let Some(path) = imports.get(name) {
            self.follow(module, path, goes_on, trail)
        } else {
            child.or_else(|| {
                globs.iter().find_map(|glob| match self.follow(module, glob, true, trail)? {
                    Definition { module: other, item: None } => self.look_up(&other, name, goes_on, trail),
                    _variants_of_an_enum => None,
                })
            })
        };
        trail.pop();
        found
    }
}
