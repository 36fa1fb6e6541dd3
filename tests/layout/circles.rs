//! Finds modules that depend on each other.
//!
//! Each module is compared with its siblings, and stands for all that is inside it. Their parent's own code is
//! one more among them, so a parent that uses a child makes a circle if the child uses what the parent defines.
//! To declare a child, or to re-export from it, is not to use it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::modules::{Crate, Definition, ModulePath};

/// For each module, those that it uses, each with the first place where it does.
type Uses = BTreeMap<ModulePath, BTreeMap<ModulePath, String>>;

/// Describes the shortest circle through each module that is in one.
pub fn find(whole: &Crate) -> Vec<String> {
    let mut circles = BTreeSet::new();
    for uses in uses_by_parent(whole).values() {
        for mut circle in uses.keys().filter_map(|start| shortest_circle(uses, start)) {
            // The same circle is found from each of its members.
            let first = (0..circle.len()).min_by_key(|&position| circle[position]).unwrap();
            circle.rotate_left(first);
            circles.insert(describe(uses, &circle));
        }
    }
    circles.into_iter().collect()
}

fn uses_by_parent(whole: &Crate) -> BTreeMap<ModulePath, Uses> {
    let mut levels = BTreeMap::<ModulePath, Uses>::new();
    for (user, module) in &whole.modules {
        let mentions = module.mentions.iter().map(|mention| (mention, false));
        for (mention, is_export) in mentions.chain(module.exports.iter().map(|export| (export, true))) {
            let Some(Definition { module: used, item }) = whole.resolve(user, &mention.path) else {
                continue;
            };
            let is_only_a_way_to_names = item.is_none() && user.starts_with(&used);
            if used == *user || is_only_a_way_to_names || (is_export && used.starts_with(user)) {
                continue;
            }
            let shared = user.iter().zip(&used).take_while(|(own, other)| own == other).count();
            let among_siblings = |path: &[String]| path[..path.len().min(shared + 1)].to_vec();
            let place =
                || format!("{}:{} uses {}", module.file.display(), mention.line, mention.path.join("::"));
            let uses = levels.entry(user[..shared].to_vec()).or_default();
            uses.entry(among_siblings(user)).or_default().entry(among_siblings(&used)).or_insert_with(place);
        }
    }
    levels
}

fn shortest_circle<'a>(uses: &'a Uses, start: &'a ModulePath) -> Option<Vec<&'a ModulePath>> {
    let (mut routes, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for next in uses.get(route[route.len() - 1]).into_iter().flat_map(BTreeMap::keys) {
            if next == start {
                return Some(route);
            }
            if seen.insert(next) {
                routes.push_back([&route[..], &[next]].concat());
            }
        }
    }
    None
}

fn describe(uses: &Uses, circle: &[&ModulePath]) -> String {
    let name = |path: &ModulePath| if path.is_empty() { "the root".to_owned() } else { path.join("::") };
    let mut text = "These modules import each other in a circle:\n".to_owned();
    for (&user, &used) in circle.iter().zip(circle.iter().cycle().skip(1)) {
        text += &format!("  {} -> {}: {}\n", name(user), name(used), uses[user][used]);
    }
    text
}
