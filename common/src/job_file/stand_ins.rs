//! Types that exist only for the schema. Many values are read as text and checked later, so that an error can say
//! more. `#[schemars(with = "...")]` puts one of these in their place, to say what the text has to be.

use std::marker::PhantomData;

use schemars::JsonSchema;

use crate::limits;

/// Gives a type its schema: that of another type, or one in JSON. Any generic parameters go in brackets before it.
macro_rules! json_shape {
    ([$($generics:tt)*] $type:ty, like $other:ty) => {
        json_shape!([$($generics)*] $type, |generator| generator.subschema_for::<$other>());
    };
    ([$($generics:tt)*] $type:ty, $json:tt) => {
        json_shape!([$($generics)*] $type, |_generator| schemars::json_schema!($json));
    };
    ([$($generics:tt)*] $type:ty, |$generator:ident| $schema:expr) => {
        impl<$($generics)*> schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema
            }
        }
    };
}

pub(super) use json_shape;

pub struct Either<A, B>(PhantomData<(A, B)>);

json_shape!([A: JsonSchema, B: JsonSchema] Either<A, B>, |generator| schemars::json_schema!({
    "anyOf": [generator.subschema_for::<A>(), generator.subschema_for::<B>()]
}));

pub type OneOrList<T> = Either<T, Vec<T>>;

/// A list that may not be empty.
pub struct Several<T>(PhantomData<T>);

json_shape!([T: JsonSchema] Several<T>, |generator| schemars::json_schema!({
    "type": "array", "minItems": 1, "items": generator.subschema_for::<T>()
}));

pub type OneOrSeveral<T> = Either<T, Several<T>>;

/// Of a job or a stage.
pub struct Name;

json_shape!([] Name, {"type": "string", "minLength": 1, "maxLength": limits::NAME_BYTES});

/// A path or a URI. By the title, the Python client takes a `pathlib.Path` for it.
pub struct Path;

json_shape!([] Path, {"title": "path", "type": "string"});

/// The name of an environment variable.
pub struct Variable;

json_shape!([] Variable, {"type": ["string", "number", "boolean"], "pattern": "^[A-Za-z0-9_]+$"});
