//! Finds the commands of a bash script that write into a pipe.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

/// Whatever cannot be parsed has none.
pub fn find(script: &str) -> Vec<Range<usize>> {
    let Some(tree) = script.contains('|').then(|| parse(script)).flatten() else { return Vec::new() };
    // Past an error the parser can take quoted text for commands.
    let errors = all_nodes(&tree).filter(|node| node.is_error() || node.is_missing());
    let understood = errors.map(|node| node.start_byte()).min().unwrap_or(script.len());
    let pipelines = all_nodes(&tree).filter(|node| node.kind() == "pipeline" && !node.has_error());
    let writers = pipelines.flat_map(neighbours).filter(|(_, next)| matches!(next.kind(), "|" | "|&"));
    let spans = writers.map(|(writer, _)| last_command(writer).start_byte()..writer.end_byte());
    spans.filter(|span| span.end < understood).collect()
}

/// The grammar lets `a=1 b=2` run on into the next line, so such a command is ended for it.
fn parse(script: &str) -> Option<Tree> {
    let (mut parser, mut text) = (Parser::new(), without_extglobs(script));
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    loop {
        let tree = parser.parse(&text, None)?;
        let commands = all_nodes(&tree).filter(|node| node.kind() == "command");
        let gaps = commands.flat_map(neighbours).map(|(one, next)| one.end_byte()..next.start_byte());
        let ends_line = |gap: &Range<usize>| {
            text.get(gap.start) != Some(&b';')
                && script.get(gap.clone()).is_some_and(|gap| gap.replace("\\\n", "").contains('\n'))
        };
        let ends: Vec<_> = gaps.filter(ends_line).collect();
        if ends.is_empty() {
            return Some(tree);
        }
        ends.into_iter().for_each(|gap| text[gap.start] = b';');
    }
}

fn all_nodes(tree: &Tree) -> impl Iterator<Item = Node<'_>> {
    let mut left = vec![tree.root_node()];
    std::iter::from_fn(move || left.pop().inspect(|node| left.extend(node.children(&mut node.walk()))))
}

/// Each child with the next, comments aside.
fn neighbours(node: Node) -> Vec<(Node, Node)> {
    let children: Vec<_> = node.children(&mut node.walk()).filter(|child| !child.is_extra()).collect();
    children.windows(2).map(|pair| (pair[0], pair[1])).collect()
}

/// The grammar takes the `|` of `rm !(a|b)` for a pipe, so such groups are shown to it as plain words.
fn without_extglobs(script: &str) -> Vec<u8> {
    let (mut text, mut group, mut depth) = (script.as_bytes().to_vec(), Vec::new(), 0);
    for (at, byte) in script.bytes().enumerate() {
        match byte {
            b'(' if depth > 0 || script[..at].ends_with(['!', '@', '*', '+', '?']) => depth += 1,
            b')' if depth > 0 => depth -= 1,
            b'|' if depth > 0 => {}
            b'\n' => {
                (group, depth) = (Vec::new(), 0);
                continue;
            }
            _ => continue,
        }
        group.push(at);
        if depth == 0 {
            group.drain(..).for_each(|at| text[at] = b'x');
        }
    }
    text
}

/// The grammar binds `!` too tightly and redirections too loosely, so in `a && b 2>&1 | c` it takes `a`
/// for part of the writer.
fn last_command(node: Node) -> Node {
    let inner = match node.kind() {
        "redirected_statement" => {
            node.child_by_field_name("body").filter(|body| body.start_byte() == node.start_byte())
        }
        "list" | "pipeline" | "negated_command" => {
            node.named_children(&mut node.walk()).filter(|child| !child.is_extra()).last()
        }
        _ => None,
    };
    inner.map_or(node, last_command)
}
