//! Tests of the checks themselves, on small crates.

use std::path::Path;

use crate::modules::Crate;
use crate::{circles, read, spread};

fn made_of(files: &[(&str, &str)]) -> Crate {
    let text = |wanted: &Path| {
        files.iter().find(|(name, _)| Path::new(name) == wanted).map(|(_, text)| text.to_string())
    };
    read::whole_crate(Path::new("lib.rs"), &text)
}

/// Each circle in a crate of one file, as its steps: `a -> b, b -> a`.
fn circles_in(text: &str) -> Vec<String> {
    let steps = |circle: &String| {
        let steps: Vec<_> =
            circle.lines().skip(1).map(|step| step.trim().split_once(": ").unwrap().0).collect();
        steps.join(", ")
    };
    circles::find(&made_of(&[("lib.rs", text)])).iter().map(steps).collect()
}

const NONE: [&str; 0] = [];

#[test]
fn a_circle_is_shown_with_a_file_and_a_line_for_each_step() {
    let whole = made_of(&[
        ("lib.rs", "mod a; mod b; mod c; mod apart;"),
        ("a.rs", "use crate::b::B;\npub struct A(B);"),
        ("b/mod.rs", "mod inner;\npub struct B;"),
        ("b/inner.rs", "\nfn f() {\n    crate::c::g();\n}"),
        ("c.rs", "use super::{\n    a::A,\n};\npub fn g() {}"),
        ("apart.rs", "use crate::a::A;"),
    ]);
    let expected = "These modules import each other in a circle:
  a -> b: a.rs:1 uses crate::b::B
  b -> c: b/inner.rs:3 uses crate::c::g
  c -> a: c.rs:2 uses super::a::A
";
    assert_eq!(circles::find(&whole), [expected]);
}

#[test]
fn every_way_of_naming_a_sibling_counts() {
    for (root, way) in [
        ("", "use crate::a::A;"),
        ("", "use super::a::{self as other};"),
        ("", "use crate::a::*;"),
        ("", "pub use crate::a::A;"),
        ("", "fn f() { use crate::a::A; }"),
        ("", "fn f(_: Vec<super::a::A>) {}"),
        ("", "fn f() { <crate::a::A as Default>::default(); }"),
        ("", "impl From<u8> for crate::a::A {}"),
        ("", "fn f() { println!(\"{}\", [crate::a::A::NAME]); }"),
        ("", "macro_rules! m { () => { $crate::a::A } }"),
        ("", "struct Flags { #[arg(value_parser = crate::a::parse)] flag: u8 }"),
        ("", "use crate::a::MadeByAMacro;"),
        ("", "mod deep { use super::super::a::A; }"),
        ("pub use a::A;", "use crate::A;"),
        ("pub use a::A as Other;", "use crate::Other;"),
        ("pub use a::*;", "use crate::A;"),
        ("use a::A;", "use super::*; fn f(_: A) {}"),
        ("pub use a::parse;", "use super::*; fn f() { parse() }"),
        ("pub use a::a;", "fn f() { crate::a() }"),
    ] {
        let a = "use crate::b::B; pub struct A; pub fn parse() {} pub fn a() {}";
        let text = format!("{root} mod a {{ {a} }} mod b {{ pub struct B; {way} }}");
        assert_eq!(circles_in(&text), ["a -> b, b -> a"], "{text}");
    }
}

#[test]
fn what_only_looks_like_a_sibling_does_not_count() {
    for (root, way) in [
        ("", "use other_crate::a::A;"),
        ("", "mod a { pub struct A; } use a::A;"),
        ("", "use super::*; fn f(a: u8) -> u8 { println!(\"{}\", a); a }"),
        ("", "/// See [`crate::a::A`].\nconst TEXT: &str = \"crate::a::A\";"),
        ("", "#[cfg(test)] mod tests { use crate::a::A; }"),
        ("", "impl B { #[cfg(test)] fn f(_: crate::a::A) {} }"),
        ("pub use a::A;", "use super::*; struct A; fn f(_: A) {}"),
        ("pub use other_crate::A; fn f(_: b::B) {}", "use crate::A;"),
        ("pub use b::*;", "pub use super::*; fn f(_: Unknown) {}"),
    ] {
        let text =
            format!("{root} mod a {{ use crate::b::B; pub struct A; }} mod b {{ pub struct B; {way} }}");
        assert_eq!(circles_in(&text), NONE, "{text}");
    }
}

#[test]
fn circles_are_found_at_every_level() {
    let inner =
        "mod top { mod a { use super::b::B; pub struct A; } mod b { use crate::top::a::A; pub struct B; } }";
    assert_eq!(circles_in(inner), ["top::a -> top::b, top::b -> top::a"]);
    // No one file is in a circle here, but neither folder can be understood without the other.
    let folders = "mod a { mod x { use crate::b::y::Y; } pub mod y { pub struct Y; } }
                   mod b { mod x { use crate::a::y::Y; } pub mod y { pub struct Y; } }";
    assert_eq!(circles_in(folders), ["a -> b, b -> a"]);
}

#[test]
fn a_child_may_not_use_what_its_parent_defines_while_the_parent_uses_it() {
    let room = "mod room { pub struct Room; fn f(_: &crate::Central) {} }";
    let circle = ["the root -> room, room -> the root"];
    assert_eq!(circles_in(&format!("{room} struct Central(room::Room);")), circle);
    assert_eq!(circles_in(&format!("{room} pub use room::Room; struct Central(Room);")), circle);
    assert_eq!(circles_in(&format!("{room} pub use room::Room; struct Central;")), NONE);
    let folder =
        "mod top { struct Shared; fn f() { part::g() } mod part { use super::Shared; pub fn g() {} } }";
    assert_eq!(circles_in(folder), ["top -> top::part, top::part -> top"]);
}

#[test]
fn methods_in_two_files_are_found_under_any_name() {
    let with = |other| {
        let own = "pub struct A<T>(T);\nimpl A<u8> {}\nimpl A<u16> {}";
        spread::find(&made_of(&[("lib.rs", "mod a; mod b; pub use a::A;"), ("a.rs", own), ("b.rs", other)]))
    };
    let expected = ["The methods of `A` are in several files:\n  a.rs:2\n  b.rs:1\n"];
    assert_eq!(with("impl<T> crate::A<T> {}"), expected);
    assert_eq!(with("use super::a::A as Other; impl Other<u32> {}"), expected);
    assert_eq!(with("impl Clone for crate::A<u8> {}"), NONE);
    assert_eq!(with("struct A; impl A {}"), NONE);
}
