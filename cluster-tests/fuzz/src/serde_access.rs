//! The parts that two serde formats share: [`Choices`](crate::Choices) and the sampler in `tests/formats`.
//!
//! Both formats make values up instead of reading them. They differ in how they choose numbers, lengths and variants,
//! but walk through the items of a list and the contents of a variant in the same way.

use serde::de::value::{Error, UsizeDeserializer};
use serde::de::{DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};

/// The names of a struct's fields, or of an enum's variants.
pub type Names = &'static [&'static str];

/// The value that a visitor builds, or the error.
pub type Visited<'de, V> = Result<<V as Visitor<'de>>::Value, Error>;

/// The error text for an enum that has no values. A list of such an enum is left empty.
pub const NO_VARIANTS: &str = "the enum has no variants";

/// A serde format that makes values up.
pub trait ValueSource {
    /// Makes up one value.
    fn make<'de, T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Error>;

    /// Makes up the fields of a struct variant.
    fn make_struct_variant<'de, V: Visitor<'de>>(
        &mut self,
        enum_name: &str,
        variant_name: &str,
        fields: Names,
        visitor: V,
    ) -> Visited<'de, V>;
}

/// The remaining items of a list, a map or a tuple.
pub struct Items<'a, S> {
    /// How many items remain.
    pub left: usize,
    /// Makes up each item.
    pub source: &'a mut S,
}

impl<'de, S: ValueSource> SeqAccess<'de> for Items<'_, S> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        match self.source.make(seed) {
            Err(error) if error.to_string() == NO_VARIANTS => Ok(None),
            item => item.map(Some),
        }
    }
}

impl<'de, S: ValueSource> MapAccess<'de> for Items<'_, S> {
    type Error = Error;

    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Error> {
        self.source.make(seed)
    }
}

/// The variant of an enum that a source has chosen.
pub struct Variant<'a, S> {
    /// The name of the enum.
    pub enum_name: &'static str,
    /// The names of all its variants.
    pub variants: Names,
    /// Which of `variants` was chosen.
    pub index: usize,
    /// Makes up the variant's contents.
    pub source: &'a mut S,
}

impl<'de, S: ValueSource> EnumAccess<'de> for Variant<'_, S> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self), Error> {
        Ok((seed.deserialize(UsizeDeserializer::new(self.index))?, self))
    }
}

impl<'de, S: ValueSource> VariantAccess<'de> for Variant<'_, S> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        self.source.make(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Visited<'de, V> {
        visitor.visit_seq(Items { left: count, source: self.source })
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Visited<'de, V> {
        self.source.make_struct_variant(self.enum_name, self.variants[self.index], fields, visitor)
    }
}
