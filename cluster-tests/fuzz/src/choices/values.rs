//! [`Choices`] as a serde format, which makes up a value of any type that can be deserialized.

use serde::de::value::Error;
use serde::de::{DeserializeSeed, Deserializer, Visitor};

use super::{Choices, Choose};
use crate::serde_access::{Items, Names, ValueSource, Variant, Visited};

/// The texts are few, so that commands often name the same things.
const TEXTS: [&str; 12] =
    ["a", "a", "a", "a", "b", "b", "b", "/", "", "x-match", "alternate-exchange", "dead-letter-exchange"];
const ITEMS_MAX: usize = 3;

macro_rules! integers {
    ($($deserialize:ident $visit:ident,)*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
            visitor.$visit(self.number() as _)
        }
    )*};
}

#[allow(clippy::pedantic, reason = "an integer takes as many of a number's bits as it has room for")]
impl<'de> Deserializer<'de> for &mut Choices<'_> {
    type Error = Error;

    integers! {
        deserialize_u8 visit_u8, deserialize_u16 visit_u16, deserialize_u32 visit_u32, deserialize_u64 visit_u64,
        deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32, deserialize_i64 visit_i64,
        deserialize_u128 visit_u128, deserialize_f32 visit_f32, deserialize_f64 visit_f64,
    }

    serde::forward_to_deserialize_any! { char str string bytes byte_buf identifier ignored_any }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_str(self.pick(&TEXTS))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_bool(self.one_in(3))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        if self.one_in(3) { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Visited<'de, V> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Visited<'de, V> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_seq(Items { left: self.below(ITEMS_MAX + 1), source: self })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_map(Items { left: self.below(ITEMS_MAX), source: self })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> Visited<'de, V> {
        visitor.visit_seq(Items { left: count, source: self })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, count: usize, visitor: V) -> Visited<'de, V> {
        self.deserialize_tuple(count, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Visited<'de, V> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &'static str, variants: Names, visitor: V) -> Visited<'de, V> {
        let index = self.below(variants.len());
        visitor.visit_enum(Variant { enum_name: name, variants, index, source: self })
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl ValueSource for Choices<'_> {
    fn make<'de, T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self)
    }

    fn make_struct_variant<'de, V: Visitor<'de>>(
        &mut self,
        _: &str,
        _: &str,
        fields: Names,
        visitor: V,
    ) -> Visited<'de, V> {
        self.deserialize_tuple(fields.len(), visitor)
    }
}
