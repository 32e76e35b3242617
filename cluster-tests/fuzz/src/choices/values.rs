//! Dice as a serde format, which gives a value of any type that can be deserialized.

use serde::de::value::{Error, UsizeDeserializer};
use serde::de::{DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};

use super::{Choices, Choose};

/// Few, so that commands often name the same things.
const TEXTS: [&str; 12] =
    ["a", "a", "a", "a", "b", "b", "b", "/", "", "x-match", "alternate-exchange", "dead-letter-exchange"];
const ITEMS_MAX: usize = 3;

type Outcome<'de, V> = Result<<V as Visitor<'de>>::Value, Error>;

macro_rules! integers {
    ($($deserialize:ident $visit:ident,)*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Outcome<'de, V> {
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

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<'de, V> {
        visitor.visit_str(self.pick(&TEXTS))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Outcome<'de, V> {
        visitor.visit_bool(self.one_in(3))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<'de, V> {
        if self.one_in(3) { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Outcome<'de, V> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Outcome<'de, V> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Outcome<'de, V> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Outcome<'de, V> {
        visitor.visit_seq(Parts { count: self.below(ITEMS_MAX + 1), choices: self })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Outcome<'de, V> {
        visitor.visit_map(Parts { count: self.below(ITEMS_MAX), choices: self })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> Outcome<'de, V> {
        visitor.visit_seq(Parts { count, choices: self })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, count: usize, visitor: V) -> Outcome<'de, V> {
        self.deserialize_tuple(count, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Outcome<'de, V> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, variants: &[&str], visitor: V) -> Outcome<'de, V> {
        visitor.visit_enum(Parts { count: variants.len(), choices: self })
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The items of a list or a map that are still to come, or the variants of an enum.
struct Parts<'d, 'a> {
    count: usize,
    choices: &'d mut Choices<'a>,
}

impl<'de> SeqAccess<'de> for Parts<'_, '_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(count) = self.count.checked_sub(1) else { return Ok(None) };
        self.count = count;
        seed.deserialize(&mut *self.choices).map(Some)
    }
}

impl<'de> MapAccess<'de> for Parts<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.choices)
    }
}

impl<'de> EnumAccess<'de> for Parts<'_, '_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(UsizeDeserializer::new(self.choices.below(self.count)))?, self))
    }
}

impl<'de> VariantAccess<'de> for Parts<'_, '_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.choices)
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Outcome<'de, V> {
        self.choices.deserialize_tuple(count, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &[&str], visitor: V) -> Outcome<'de, V> {
        self.choices.deserialize_tuple(fields.len(), visitor)
    }
}
