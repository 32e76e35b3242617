//! A serde format that makes up one value of any type, and records which fields and variants the type has.

use std::collections::BTreeSet;

use serde::de::value::Error;
use serde::de::{DeserializeSeed, Deserializer, Error as _, SeqAccess, Visitor};
use warren_fuzz::serde_access::{Items, NO_VARIANTS, Names, ValueSource, Variant, Visited};

/// An enum that occurs in a sample.
#[derive(Clone, Copy)]
pub(crate) struct EnumInfo {
    /// Includes the path and the type parameters, so no two enums share it.
    pub(crate) type_name: &'static str,
    pub(crate) name: &'static str,
    pub(crate) variants: Names,
}

/// Every option is `Some`, every collection has one item, and no two numbers are alike.
#[derive(Default)]
pub(crate) struct Sampler {
    /// The variant to take in each of the first enums. All later enums take their first variant.
    forced: Vec<usize>,
    /// The enums that have occurred, in order.
    pub(crate) enums: Vec<EnumInfo>,
    /// Each struct with the fields that take up bytes, in order.
    pub(crate) structs: BTreeSet<String>,
    /// Whether the value starts with a byte that is stored unencoded, and so could look like a version prefix.
    pub(crate) starts_with_any_byte: bool,
    /// Counts the parts of the value that take up bytes.
    parts: usize,
}

impl Sampler {
    pub(crate) fn with_variants(forced: Vec<usize>) -> Self {
        Self { forced, ..Self::default() }
    }

    fn next_part(&mut self) -> u8 {
        self.parts += 1;
        u8::try_from(self.parts % 100 + 1).expect("the number is at most 100")
    }

    fn next_raw_part(&mut self) -> u8 {
        self.starts_with_any_byte |= self.parts == 0;
        self.next_part()
    }

    fn visit_fields<'de, V: Visitor<'de>>(&mut self, name: &str, fields: Names, visitor: V) -> Visited<'de, V> {
        let mut parts = Fields { sampler: self, left: fields, stored: Vec::new() };
        let value = visitor.visit_seq(&mut parts)?;
        let line = format!("{name} {{ {} }}", parts.stored.join(", "));
        self.structs.insert(line);
        Ok(value)
    }
}

/// Each number is near the top of its type, so that its bytes show the type's width.
macro_rules! integers {
    ($($deserialize:ident $visit:ident $type:ty,)*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
            visitor.$visit(<$type>::MAX / 2 + <$type>::from(self.next_part()))
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Sampler {
    type Error = Error;

    integers! {
        deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32, deserialize_u64 visit_u64 u64,
        deserialize_u128 visit_u128 u128,
        deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64,
    }

    serde::forward_to_deserialize_any! { i8 char str string bytes byte_buf identifier ignored_any }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_string(format!("s{}", self.next_part()))
    }

    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_u8(self.next_raw_part())
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_f32(self.next_raw_part().into())
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_f64(self.next_raw_part().into())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        visitor.visit_bool(self.next_part().is_multiple_of(2))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        self.next_part();
        visitor.visit_some(self)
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
        self.next_part();
        visitor.visit_seq(Items { left: 1, source: self })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Visited<'de, V> {
        self.next_part();
        visitor.visit_map(Items { left: 1, source: self })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> Visited<'de, V> {
        visitor.visit_seq(Items { left: count, source: self })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, count: usize, visitor: V) -> Visited<'de, V> {
        self.deserialize_tuple(count, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, fields: Names, visitor: V) -> Visited<'de, V> {
        self.visit_fields(name, fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &'static str, variants: Names, visitor: V) -> Visited<'de, V> {
        if variants.is_empty() {
            return Err(Error::custom(NO_VARIANTS));
        }
        self.next_part();
        let index = self.forced.get(self.enums.len()).copied().unwrap_or(0);
        self.enums.push(EnumInfo { type_name: std::any::type_name::<V::Value>(), name, variants });
        visitor.visit_enum(Variant { enum_name: name, variants, index, source: self })
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl ValueSource for Sampler {
    fn make<'de, T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self)
    }

    fn make_struct_variant<'de, V: Visitor<'de>>(
        &mut self,
        enum_name: &str,
        variant_name: &str,
        fields: Names,
        visitor: V,
    ) -> Visited<'de, V> {
        self.visit_fields(&format!("{enum_name}::{variant_name}"), fields, visitor)
    }
}

/// The remaining fields of a struct.
struct Fields<'a> {
    sampler: &'a mut Sampler,
    left: Names,
    /// The fields so far that take up bytes.
    stored: Vec<&'static str>,
}

impl<'de> SeqAccess<'de> for Fields<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(&field) = self.left.split_off_first() else { return Ok(None) };
        let parts_before = self.sampler.parts;
        let value = seed.deserialize(&mut *self.sampler)?;
        if self.sampler.parts != parts_before {
            self.stored.push(field);
        }
        Ok(Some(value))
    }
}
