//! Parses a crate's files, and notes the names that each module defines, imports and mentions.

use std::path::Path;

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItemFn, Item, ItemImpl, ItemMod, ItemUse, Type, UseTree, Visibility};

use crate::modules::{Crate, Mention, Module, ModulePath};

/// Gives a file's text, if there is such a file.
pub type Files<'a> = &'a dyn Fn(&Path) -> Option<String>;

pub fn whole_crate(root: &Path, files: Files) -> Crate {
    let mut whole = Crate::default();
    let items = parse(root, &files(root).unwrap());
    let mut waiting = vec![(ModulePath::new(), root.to_owned(), items)];
    while let Some((path, file, items)) = waiting.pop() {
        let folder = path.iter().fold(root.parent().unwrap().to_owned(), |folder, name| folder.join(name));
        let mut module = Module { file, ..Module::default() };
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(&child.attrs) => {}
                Item::Mod(ItemMod { ident, content, .. }) => {
                    let (file, items) = match content {
                        Some((_, items)) => (module.file.clone(), items),
                        None => [format!("{ident}.rs"), format!("{ident}/mod.rs")]
                            .map(|name| folder.join(name))
                            .into_iter()
                            .find_map(|file| files(&file).map(|text| (file.clone(), parse(&file, &text))))
                            .unwrap_or_else(|| panic!("{} has no file for `mod {ident}`", folder.display())),
                    };
                    waiting.push(([&path[..], &[ident.to_string()]].concat(), file, items));
                }
                item => {
                    module.defines.extend(name_of(&item).map(Ident::to_string));
                    Reader(&mut module).visit_item(&item);
                }
            }
        }
        whole.modules.insert(path, module);
    }
    whole
}

fn parse(file: &Path, text: &str) -> Vec<Item> {
    syn::parse_file(text).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.filter_map(|condition| condition.parse_args::<Ident>().ok()).any(|word| word == "test")
}

fn name_of(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

fn mention<'a>(names: impl IntoIterator<Item = &'a Ident>) -> Mention {
    let names: Vec<_> = names.into_iter().collect();
    let line = names.last().map_or(0, |last| last.span().start().line);
    Mention { path: names.into_iter().map(Ident::to_string).collect(), line }
}

fn mention_of_path(path: &syn::Path) -> Mention {
    mention(path.segments.iter().map(|segment| &segment.ident))
}

struct Reader<'a>(&'a mut Module);

impl Reader<'_> {
    fn import(&mut self, before: &[&Ident], tree: &UseTree, is_export: bool) {
        let (last, name) = match tree {
            UseTree::Path(path) => {
                return self.import(&[before, &[&path.ident]].concat(), &path.tree, is_export);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(before, tree, is_export));
            }
            UseTree::Name(own) if own.ident == "self" => (None, before.last().copied()),
            UseTree::Name(name) => (Some(&name.ident), Some(&name.ident)),
            UseTree::Rename(renamed) => (Some(&renamed.ident), Some(&renamed.rename)),
            UseTree::Glob(_) => (None, None),
        };
        let mention = mention(before.iter().copied().chain(last));
        match name {
            Some(name) => _ = self.0.imports.insert(name.to_string(), mention.path.clone()),
            None => self.0.globs.push(mention.path.clone()),
        }
        if is_export { &mut self.0.exports } else { &mut self.0.mentions }.push(mention);
    }

    fn note_in_code(&mut self, mention: Mention) {
        // By itself, a name in lower case may be a variable's. It counts only where it is called.
        let may_be_a_variable = matches!(&mention.path[..], [only] if !only.starts_with(char::is_uppercase));
        if !may_be_a_variable {
            self.0.mentions.push(mention);
        }
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item_use(&mut self, item: &ItemUse) {
        if item.leading_colon.is_none() && !is_for_tests(&item.attrs) {
            self.import(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_item_impl(&mut self, item: &ItemImpl) {
        if is_for_tests(&item.attrs) {
            return;
        }
        if let (None, Type::Path(own)) = (&item.trait_, &*item.self_ty) {
            self.0.impls.push(mention_of_path(&own.path));
        }
        visit::visit_item_impl(self, item);
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_fn(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, item: &ImplItemFn) {
        if !is_for_tests(&item.attrs) {
            visit::visit_impl_item_fn(self, item);
        }
    }

    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        if let syn::Expr::Path(function) = &*call.func {
            self.0.mentions.push(mention_of_path(&function.path));
        }
        visit::visit_expr_call(self, call);
    }

    /// `pub(in crate::jobs)` uses nothing of `jobs`.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            self.note_in_code(mention_of_path(path));
        }
        visit::visit_path(self, path);
    }

    /// What is given to a macro or an attribute is not parsed, so this looks for names joined by `::`.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut paths, mut colons) = (Vec::<Vec<Ident>>::new(), 0);
        for token in tokens.clone() {
            match (&token, paths.last_mut()) {
                (TokenTree::Ident(name), Some(path)) if colons == 2 => path.push(name.clone()),
                (TokenTree::Ident(name), _) => paths.push(vec![name.clone()]),
                (TokenTree::Group(group), _) => self.visit_token_stream(&group.stream()),
                _ => {}
            }
            colons = if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons + 1
            } else {
                0
            };
        }
        paths.iter().for_each(|path| self.note_in_code(mention(path)));
    }
}
