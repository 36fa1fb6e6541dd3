//! Makes the JSON Schema of job files from the types in [`syntax`], whose doc comments become its descriptions.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

use super::syntax;

/// The JSON Schema of job files.
pub fn schema() -> Value {
    schema_of::<syntax::Job>()
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07()
        .with_transform(RecursiveTransform(take_any_scalar_for_text))
        .with_transform(RecursiveTransform(state_the_range))
        .with_transform(RecursiveTransform(add_aliases))
        .with_transform(RecursiveTransform(name_definitions_in_lower_case));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// An editor takes `name: 7` for a number, but where the parser wants text it reads the text `7`.
fn take_any_scalar_for_text(schema: &mut Schema) {
    if ["enum", "const", "pattern"].iter().any(|keyword| schema.get(*keyword).is_some()) {
        return;
    }
    if schema.get("type") == Some(&json!("string")) {
        schema.insert("type".into(), json!(["string", "number", "boolean"]));
    } else if schema.get("type") == Some(&json!(["string", "null"])) {
        schema.insert("type".into(), json!(["string", "number", "boolean", "null"]));
    }
}

/// The library names Rust's integer types in `format`, which validators do not know.
fn state_the_range(schema: &mut Schema) {
    if schema.remove("format") == Some(json!("int32")) {
        let keywords = schema.ensure_object();
        keywords.entry("minimum").or_insert(i32::MIN.into());
        keywords.entry("maximum").or_insert(i32::MAX.into());
    }
}

/// The library does not see `#[serde(alias)]`, so a field that has one also lists it in `aliases`.
fn add_aliases(schema: &mut Schema) {
    let Some(Value::Object(written)) = schema.get_mut("properties") else { return };
    let (mut properties, mut spellings) = (Map::new(), Vec::new());
    for (name, mut property) in std::mem::take(written) {
        let aliases = property.as_object_mut().and_then(|keywords| keywords.shift_remove("aliases"));
        properties.insert(name.clone(), property.clone());
        let Some(Value::Array(aliases)) = aliases else { continue };
        property["description"] = format!("The same as `{name}`.").into();
        properties
            .extend(aliases.iter().filter_map(Value::as_str).map(|alias| (alias.into(), property.clone())));
        spellings.push((Value::from(name), aliases));
    }
    *written = properties;
    for (name, aliases) in spellings {
        let Some(Value::Array(required)) = schema.get_mut("required") else { return };
        let Some(position) = required.iter().position(|other| *other == name) else { continue };
        required.remove(position);
        let one_spelling: Value =
            [name].into_iter().chain(aliases).map(|name| json!({"required": [name]})).collect();
        if let Value::Array(rules) = schema.ensure_object().entry("allOf").or_insert(json!([])) {
            rules.push(json!({"oneOf": one_spelling}));
        }
    }
}

fn name_definitions_in_lower_case(schema: &mut Schema) {
    if let Some(Value::String(reference)) = schema.get_mut("$ref") {
        reference.make_ascii_lowercase();
    }
    if let Some(Value::Object(definitions)) = schema.get_mut("definitions") {
        *definitions =
            std::mem::take(definitions).into_iter().map(|(name, one)| (name.to_lowercase(), one)).collect();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde::de::DeserializeOwned;

    use super::super::pod_spec;
    use super::*;

    fn assert_same_spellings<T: DeserializeOwned + JsonSchema>() {
        let error = serde_json::from_str::<T>(r#"{"?": 0}"#).err().unwrap().to_string();
        let parsed: BTreeSet<&str> = error.split('`').skip(3).step_by(2).collect();
        let schema = schema_of::<T>();
        let listed = schema["properties"].as_object().unwrap().keys().map(String::as_str);
        assert_eq!(listed.collect::<BTreeSet<_>>(), parsed, "list each `alias` in `aliases` too");
    }

    #[test]
    fn the_schema_has_every_alias() {
        assert_same_spellings::<syntax::Job>();
        assert_same_spellings::<syntax::Stage>();
        assert_same_spellings::<syntax::WrittenEdge>();
        assert_same_spellings::<syntax::After>();
        assert_same_spellings::<syntax::Artifact>();
        assert_same_spellings::<pod_spec::Affinity>();
        assert_same_spellings::<pod_spec::NodeAffinity>();
        assert_same_spellings::<pod_spec::Selector>();
        assert_same_spellings::<pod_spec::WrittenTerm>();
        assert_same_spellings::<pod_spec::WrittenToleration>();
    }
}
