//! Runs a `run` string under bash so that any failure stops it, and a writer's SIGPIPE is no failure.
//!
//! `errexit` and `pipefail` do the first. They also take `yes | head -1` for a failure, so that is
//! forgiven in the two places where bash acts on a status: an ERR trap covers plain commands, and a call
//! spliced in after each condition covers `&&`, `||`, `if` and `while`.

use tree_sitter::{Node, Parser};

/// On one line, so that bash's line numbers stay those of the user's script.
const PRELUDE: &str = concat!(
    // Returns the status that the last pipeline would have had if SIGPIPE (141) were success.
    "__gangway_status() { local all=($? \"${PIPESTATUS[@]}\") part failed=0 broken=0; ",
    "for part in \"${all[@]:1}\"; do case $part in 0) ;; 141) broken=1 ;; *) failed=$part ;; esac; done; ",
    "case $broken,${all[0]},$failed in 0,*) return ${all[0]} ;; ",
    // In a condition, which passes 1, a status of zero despite a SIGPIPE comes from `!`.
    "1,0,0) return ${1-0} ;; 1,0,*) return 0 ;; *) return $failed ;; esac; }; ",
    // Switches errexit off for just the one command.
    "trap '__gangway_status && __gangway_code=0 || __gangway_code=$?; if [[ $- == *e* ]]; then ",
    "((__gangway_code == 0)) || exit $__gangway_code; set +e; trap \"set -e; trap - DEBUG\" DEBUG; fi' ERR; ",
    "set -eEo pipefail; shopt -s inherit_errexit; ",
);

pub fn command_line(script: &str, stage: &str) -> Vec<String> {
    let text = if script.contains('|') || script.contains("<(") {
        format!("{PRELUDE}{}\n\n__gangway_status || exit", forgive_conditions(script))
    } else {
        format!("set -e; shopt -s inherit_errexit; {script}")
    };
    ["bash", "-c", &text, stage].map(String::from).into()
}

/// A script that cannot be parsed is left as it is.
fn forgive_conditions(script: &str) -> String {
    let mut parser = Parser::new();
    let tree = parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .ok()
        .and_then(|()| parser.parse(script, None));
    let Some(tree) = tree.filter(|tree| !tree.root_node().has_error()) else { return script.to_owned() };
    let (mut splices, mut nodes) = (Vec::new(), vec![tree.root_node()]);
    while let Some(node) = nodes.pop() {
        for child in node.children(&mut node.walk()) {
            splices.extend(splice_before(node, child).map(|text| (child.start_byte(), text)));
            nodes.push(child);
        }
    }
    splices.sort_unstable();
    let (mut text, mut copied) = (String::new(), 0);
    for (position, splice) in splices {
        text.extend([&script[copied..position], splice]);
        copied = position;
    }
    text + &script[copied..]
}

fn splice_before(parent: Node, child: Node) -> Option<&'static str> {
    match (parent.kind(), child.kind()) {
        ("list", "&&" | "||") => Some(" || __gangway_status "),
        ("if_statement" | "elif_clause", "then") | ("while_statement", "do_group") => {
            Some(" __gangway_status 1; ")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(script: &str) -> (String, i32) {
        let line = command_line(script, "test");
        let output = std::process::Command::new(&line[0]).args(&line[1..]).output().unwrap();
        (
            String::from_utf8(output.stdout).unwrap().replace('\n', " ").trim().to_owned(),
            output.status.code().unwrap(),
        )
    }

    #[test]
    fn stops_at_the_first_command_or_part_of_a_pipeline_that_fails() {
        for (script, output, code) in [
            ("echo a; false; echo b", "a", 1),
            ("(exit 3) | cat; echo b", "", 3),
            ("false | yes | head -1; echo b", "y", 1),
            ("yes | head -1; false; echo b", "y", 1),
            ("x=$(false; echo a | cat); echo b", "", 1),
            ("f() { yes | head -1; }; f; false; echo b", "y", 1),
            ("echo a | while read x; do false; echo b; done; echo c", "", 1),
            ("echo a | cat; exit 7", "a", 7),
            ("echo a | cat; false && echo b", "a", 1),
            ("echo a | cat; ! true", "a", 1),
        ] {
            let (printed, exited) = run(script);
            assert_eq!((printed.as_str(), exited), (output, code), "{script}");
        }
    }

    #[test]
    fn a_writer_ended_by_sigpipe_is_no_failure() {
        for (script, output) in [
            ("yes | head -1", "y"),
            ("yes | head -1; echo next", "y next"),
            ("yes | head -1; yes n | head -1; echo next # done", "y n next"),
            ("set -euo pipefail\nyes | head -1\necho next\n", "y next"),
            ("yes | head -1 && echo next", "y next"),
            ("yes | head -1 || echo wrong", "y"),
            ("x=$(yes | head -1); echo $x; (yes | head -1); echo next", "y y next"),
            ("f() { yes | head -1; echo in; }; f; f && echo out", "y in y in out"),
            ("if yes | grep -q y; then echo found; else echo wrong; fi", "found"),
            ("if ! yes | grep -q y; then echo wrong; else echo found; fi", "found"),
            ("for i in 1 2; do yes | head -1; done", "y y"),
            ("while yes | grep -q y; do echo once; break; done", "once"),
            ("yes | head -1; case a in b) ;; esac", "y"),
        ] {
            assert_eq!(run(script), (output.to_owned(), 0), "{script}");
        }
    }

    #[test]
    fn conditions_and_quoted_text_keep_their_meaning() {
        for (script, output) in [
            ("false | cat || echo caught $?", "caught 1"),
            ("echo a | grep b || true; echo next", "next"),
            ("if false | cat; then echo wrong; elif true; then echo right; fi", "right"),
            ("set +e; false | cat; echo $?; yes | head -1; false; echo next", "1 y next"),
            ("[[ a == b || c == c ]] && (( 1 && 2 )) && echo 'x && y | z'", "x && y | z"),
            ("cat <<E | cat && echo b\nif a; then && \nE", "if a; then &&  b"),
            ("case a in a|b) true && echo hit ;; esac", "hit"),
            ("until echo a | grep -q a; do echo wrong; done; echo next", "next"),
        ] {
            assert_eq!(run(script), (output.to_owned(), 0), "{script}");
        }
    }
}
