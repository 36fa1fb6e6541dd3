//! Keeps the Python client and the manual in step with the fields that `job_file/syntax.rs` defines.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gangway_common::job_file::schema;
use serde_json::Value;

const REMAKE: &str = "GANGWAY_REMAKE=1 cargo test -p gangway-common --test fields";
const PYTHON_KEYWORDS: [&str; 9] = ["as", "class", "for", "from", "global", "if", "import", "in", "with"];
const PYTHON_IMPORTS: &str = "\
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from gangway.access import StrPath
";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The fields of a job or a stage, without the spellings that are there for pasted pod specs.
fn fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = object["properties"].as_object().unwrap().iter().map(|(name, field)| (name.as_str(), field));
    all.filter(|(name, _)| !name.contains(char::is_uppercase))
}

#[test]
fn the_python_client_has_the_fields_of_today() {
    let schema = schema();
    let text = [
        format!("# Made from common/src/job_file/syntax.rs by `{REMAKE}`.\n"),
        "\"\"\"The fields of a job file, as keyword arguments.\"\"\"\n\n".into(),
        PYTHON_IMPORTS.into(),
        // The client has parameters or methods of its own for those that are left out.
        python_class(&schema, "StageFields", &schema["definitions"]["stage"], ["name", "run"]),
        python_class(&schema, "JobFields", &schema, ["name", "stages"]),
    ]
    .concat();
    let path = in_repository("python/gangway/fields.py");
    if std::env::var_os("GANGWAY_REMAKE").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == text,
        "python/gangway/fields.py is stale; run `{REMAKE}`"
    );
}

fn python_class(schema: &Value, class: &str, object: &Value, left_out: [&str; 2]) -> String {
    let mut text = format!("\n\nclass {class}(TypedDict, total=False):\n");
    for (name, field) in fields(object).filter(|(name, _)| !left_out.contains(name)) {
        let suffix = if PYTHON_KEYWORDS.contains(&name) { "_" } else { "" };
        let description =
            field["description"].as_str().unwrap_or_else(|| panic!("`{name}` needs a doc comment"));
        let description = description.replace('\\', r"\\").replace('\n', "\n    ");
        text +=
            &format!("    {name}{suffix}: {}\n    \"\"\"{description}\"\"\"\n", python_type(schema, field));
    }
    text
}

fn python_type(schema: &Value, shape: &Value) -> String {
    let (mut literals, mut types) = (Vec::new(), Vec::new());
    for choice in choices(schema, shape) {
        match choice["enum"].as_array().map(Vec::as_slice).or(choice.get("const").map(std::slice::from_ref)) {
            Some(words) => literals.extend(words.iter().filter(|word| !word.is_null()).map(Value::to_string)),
            None => types.extend(single_type(schema, choice).filter(|new| !types.contains(new))),
        }
    }
    if !literals.is_empty() {
        types.push(format!("Literal[{}]", literals.join(", ")));
    }
    types.join(" | ")
}

/// The plain shapes that a value may have, with references followed.
fn choices<'a>(schema: &'a Value, shape: &'a Value) -> Vec<&'a Value> {
    if let Some(reference) = shape["$ref"].as_str() {
        return choices(schema, schema.pointer(reference.trim_start_matches('#')).unwrap());
    }
    match ["anyOf", "oneOf", "allOf"].iter().find_map(|keyword| shape[keyword].as_array()) {
        Some(several) if shape.get("type").is_none() => {
            several.iter().flat_map(|one| choices(schema, one)).collect()
        }
        _ => vec![shape],
    }
}

/// `None` for null, since a keyword argument is simply left out.
fn single_type(schema: &Value, shape: &Value) -> Option<String> {
    // The first type is the natural one. The others are what YAML can make of it.
    let natural = shape["type"].as_str().or(shape["type"][0].as_str()).unwrap();
    Some(match (shape["title"].as_str(), natural) {
        (Some("path"), _) => "StrPath".into(),
        (Some("duration"), _) => "str | timedelta".into(),
        (_, "null") => return None,
        (_, "string") => "str".into(),
        (_, "integer") => "int".into(),
        (_, "number") => "float".into(),
        (_, "boolean") => "bool".into(),
        (_, "array") => format!("Sequence[{}]", python_type(schema, &shape["items"])),
        _ if *shape == schema["definitions"]["stage"] => "StageFields".into(),
        _ if shape["additionalProperties"].is_object() => {
            format!("Mapping[str, {}]", python_type(schema, &shape["additionalProperties"]))
        }
        _ => "Mapping[str, Any]".into(),
    })
}

#[test]
fn the_manual_lists_just_the_fields_that_there_are() {
    let (schema, page) = (schema(), std::fs::read_to_string(in_repository("docs/job-files.md")).unwrap());
    for (heading, object) in [("The job", &schema), ("A stage", &schema["definitions"]["stage"])] {
        let section = page.split("\n## ").find(|section| section.lines().next() == Some(heading));
        let rows = section.unwrap_or_else(|| panic!("docs/job-files.md has no section `{heading}`")).lines();
        let first_cells = rows.filter_map(|row| row.strip_prefix('|')?.split('|').next());
        let listed: BTreeSet<&str> =
            first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        let defined: BTreeSet<&str> = fields(object).map(|(name, _)| name).collect();
        let wrong: Vec<_> = listed.symmetric_difference(&defined).collect();
        assert!(
            wrong.is_empty(),
            "the tables under `{heading}` in docs/job-files.md lack or invent {wrong:?}"
        );
    }
}
