//! Finds types whose methods are in several files. Each of those files can touch all of the type's state.

use std::collections::BTreeMap;

use crate::modules::{Crate, Definition};

pub fn find(whole: &Crate) -> Vec<String> {
    let mut files_by_type = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (path, module) in &whole.modules {
        for block in &module.impls {
            // A type that a macro has made here has no definition to find.
            let own = || Definition { module: path.clone(), item: block.path.last().cloned() };
            let definition = whole.resolve(path, &block.path).unwrap_or_else(own);
            files_by_type.entry(definition).or_default().entry(&module.file).or_insert(block.line);
        }
    }
    let spread = files_by_type.into_iter().filter(|(_, files)| files.len() > 1);
    spread
        .map(|(definition, files)| {
            let mut text =
                format!("The methods of `{}` are in several files:\n", definition.item.unwrap_or_default());
            for (file, line) in files {
                text += &format!("  {}:{line}\n", file.display());
            }
            text
        })
        .collect()
}
