//! Values that may be written in more than one way. They have a visitor of their own because untagged
//! enums lose the position of an error.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use super::located::Located;
use super::stand_ins::{Either, OneOrList, json_shape};

/// Something that a word, a list or a map can stand for.
pub trait Shaped<'de>: Sized {
    const EXPECTED: &'static str;

    fn from_word(_: &str) -> Option<Self> {
        None
    }

    fn from_list<D: Deserializer<'de>>(_: D) -> Option<Result<Self, D::Error>> {
        None
    }

    fn from_map<D: Deserializer<'de>>(_: D) -> Option<Result<Self, D::Error>> {
        None
    }
}

pub fn any_shape<'de, T: Shaped<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_any(Shapes(PhantomData))
}

struct Shapes<T>(PhantomData<T>);

fn or_refuse<'de, T: Shaped<'de>, E: de::Error>(read: Option<Result<T, E>>) -> Result<T, E> {
    read.unwrap_or_else(|| Err(E::custom(format!("this should be {}", T::EXPECTED))))
}

impl<'de, T: Shaped<'de>> Visitor<'de> for Shapes<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<T, E> {
        or_refuse(T::from_word(word).map(Ok))
    }

    // Plain scalars such as `true` and `7` are words here.
    fn visit_bool<E: de::Error>(self, word: bool) -> Result<T, E> {
        self.visit_str(&word.to_string())
    }

    fn visit_u64<E: de::Error>(self, word: u64) -> Result<T, E> {
        self.visit_str(&word.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
        or_refuse(T::from_list(SeqAccessDeserializer::new(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<T, A::Error> {
        or_refuse(T::from_map(MapAccessDeserializer::new(fields)))
    }
}

/// A list of words, or a single one.
pub enum Words {
    One(String),
    Many(Vec<String>),
}

impl Words {
    pub fn items(&self) -> &[String] {
        match self {
            Words::One(item) => std::slice::from_ref(item),
            Words::Many(items) => items,
        }
    }
}

impl<'de> Shaped<'de> for Words {
    const EXPECTED: &'static str = "a string or a list";

    fn from_word(word: &str) -> Option<Self> {
        Some(Words::One(word.into()))
    }

    fn from_list<D: Deserializer<'de>>(list: D) -> Option<Result<Self, D::Error>> {
        Some(Vec::deserialize(list).map(Words::Many))
    }
}

/// A map, or a word that stands for its main field.
pub struct Entry<T>(pub T);

impl<'de, T: Deserialize<'de> + From<String>> Shaped<'de> for Entry<T> {
    const EXPECTED: &'static str = "a string or a map";

    fn from_word(word: &str) -> Option<Self> {
        Some(Entry(word.to_owned().into()))
    }

    fn from_map<D: Deserializer<'de>>(map: D) -> Option<Result<Self, D::Error>> {
        Some(T::deserialize(map).map(Entry))
    }
}

/// A list of entries, or a single one.
pub enum Entries<T> {
    One(T),
    Many(Vec<Located<Entry<T>>>),
}

impl<'de, T: Deserialize<'de> + From<String>> Shaped<'de> for Entries<T> {
    const EXPECTED: &'static str = "a string, a map or a list";

    fn from_word(word: &str) -> Option<Self> {
        Some(Entries::One(word.to_owned().into()))
    }

    fn from_list<D: Deserializer<'de>>(list: D) -> Option<Result<Self, D::Error>> {
        Some(Vec::deserialize(list).map(Entries::Many))
    }

    fn from_map<D: Deserializer<'de>>(map: D) -> Option<Result<Self, D::Error>> {
        Some(T::deserialize(map).map(Entries::One))
    }
}

/// Each entry of a field, with its line.
pub fn entries<T>(field: Option<&Located<Entries<T>>>) -> Vec<(u64, &T)> {
    match field.map(|field| (field.line, &field.value)) {
        None => Vec::new(),
        Some((line, Entries::One(entry))) => vec![(line, entry)],
        Some((_, Entries::Many(all))) => all.iter().map(|entry| (entry.line, &entry.value.0)).collect(),
    }
}

macro_rules! deserialize_any_shape {
    ($name:ident $(<$inner:ident>)?) => {
        impl<'de $(, $inner: serde::Deserialize<'de> + From<String>)?> serde::Deserialize<'de> for $name $(<$inner>)? {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::job_file::shapes::any_shape(deserializer)
            }
        }
    };
}

pub(super) use deserialize_any_shape;

deserialize_any_shape!(Words);
deserialize_any_shape!(Entry<T>);
deserialize_any_shape!(Entries<T>);

json_shape!([] Words, like OneOrList<String>);
json_shape!([T: JsonSchema] Entries<T>, like OneOrList<Either<String, T>>);
