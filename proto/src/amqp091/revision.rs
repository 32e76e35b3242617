//! Changes a few of a message's properties, and leaves every other byte as it was.

use std::borrow::Cow;

use super::cursor::Cursor;
use super::writer::{put_long_string, put_short_string};
use super::{Properties, Table, TableBuf, Value};

/// The wire type of a property.
#[derive(Clone, Copy)]
enum PropertyType {
    Octet,
    Timestamp,
    Text,
    Table,
}

/// Every property, in wire order.
const PROPERTIES: [(&str, PropertyType); 14] = [
    ("content_type", PropertyType::Text),
    ("content_encoding", PropertyType::Text),
    ("headers", PropertyType::Table),
    ("delivery_mode", PropertyType::Octet),
    ("priority", PropertyType::Octet),
    ("correlation_id", PropertyType::Text),
    ("reply_to", PropertyType::Text),
    ("expiration", PropertyType::Text),
    ("message_id", PropertyType::Text),
    ("timestamp", PropertyType::Timestamp),
    ("type", PropertyType::Text),
    ("user_id", PropertyType::Text),
    ("app_id", PropertyType::Text),
    ("cluster_id", PropertyType::Text),
];
const HEADERS: usize = 2;
const REPLY_TO: usize = 6;
const EXPIRATION: usize = 7;

/// An editable copy of a message's properties.
#[derive(Debug)]
pub struct Revision<'a> {
    /// The bytes of each property, in the order of [`PROPERTIES`], without length prefixes.
    fields: [Option<Cow<'a, [u8]>>; PROPERTIES.len()],
}

impl<'a> Properties<'a> {
    /// Makes an editable copy.
    pub fn revise(&self) -> Revision<'a> {
        let mut cursor = Cursor(self.bytes);
        let flags = cursor.u16().unwrap_or_default();
        let fields = std::array::from_fn(|index| match PROPERTIES[index].1 {
            _ if flags & flag(index) == 0 => None,
            PropertyType::Octet => cursor.0.split_off(..1),
            PropertyType::Timestamp => cursor.0.split_off(..size_of::<u64>()),
            PropertyType::Text => cursor.short_string().ok(),
            PropertyType::Table => cursor.long_string().ok(),
        });
        Revision { fields: fields.map(|field| field.map(Cow::Borrowed)) }
    }
}

impl<'a> Revision<'a> {
    /// The properties that are present, each with its name.
    pub fn all(&self) -> impl Iterator<Item = (&'static str, Value<'_>)> {
        PROPERTIES.into_iter().zip(&self.fields).filter_map(|((name, property_type), field)| {
            let bytes = field.as_deref()?;
            let value = match property_type {
                PropertyType::Octet => Value::U8(Cursor(bytes).u8().ok()?),
                PropertyType::Timestamp => Value::Timestamp(Cursor(bytes).u64().ok()?),
                PropertyType::Text => Value::Text(bytes),
                PropertyType::Table => Value::Table(Table(bytes)),
            };
            Some((name, value))
        })
    }

    /// Sets the property of this name. An unknown name is ignored. The error says what the value must be.
    pub fn set(&mut self, name: &str, value: Value<'_>) -> Result<(), &'static str> {
        let Some(index) = PROPERTIES.iter().position(|&(known, _)| known == name) else { return Ok(()) };
        let bytes = match (PROPERTIES[index].1, value) {
            (PropertyType::Octet, _) => {
                let octet = value.as_integer().and_then(|number| number.try_into().ok());
                vec![octet.ok_or("must be an integer from 0 to 255")?]
            }
            (PropertyType::Timestamp, Value::Timestamp(seconds)) => seconds.to_be_bytes().into(),
            (PropertyType::Timestamp, _) => {
                let seconds = value.as_integer().filter(|&seconds| seconds >= 0);
                seconds.ok_or("must be an integer from 0")?.to_be_bytes().into()
            }
            (PropertyType::Text, Value::Text(text)) if u8::try_from(text.len()).is_ok() => text.into(),
            (PropertyType::Text, _) => return Err("must be text of at most 255 bytes"),
            (PropertyType::Table, Value::Table(Table(fields))) => fields.into(),
            (PropertyType::Table, _) => return Err("must be a table"),
        };
        self.fields[index] = Some(Cow::Owned(bytes));
        Ok(())
    }

    /// Removes every header of this name.
    pub fn remove_header(&mut self, name: &str) {
        if let Some(headers) = &mut self.fields[HEADERS] {
            *headers = TableBuf::without(Table(headers), name).0.into();
        }
    }

    /// Appends a header, and removes any others of its name.
    pub fn set_header(&mut self, name: &str, value: Value<'_>) {
        let mut headers = TableBuf::without(Table(self.fields[HEADERS].as_deref().unwrap_or_default()), name);
        headers.push(name, value);
        self.fields[HEADERS] = Some(headers.0.into());
    }

    /// Sets `reply_to`. The address must fit a short string.
    pub fn set_reply_to(&mut self, address: &'a [u8]) {
        self.fields[REPLY_TO] = Some(address.into());
    }

    /// Removes `expiration`.
    pub fn remove_expiration(&mut self) {
        self.fields[EXPIRATION] = None;
    }

    /// The encoded properties, starting with the property flags.
    pub fn encode(&self) -> Vec<u8> {
        let present = || self.fields.iter().enumerate().filter_map(|(index, field)| Some((index, field.as_deref()?)));
        let mut bytes = present().fold(0, |flags, (index, _)| flags | flag(index)).to_be_bytes().to_vec();
        for (index, field) in present() {
            match PROPERTIES[index].1 {
                PropertyType::Octet | PropertyType::Timestamp => bytes.extend_from_slice(field),
                PropertyType::Text => put_short_string(&mut bytes, field),
                PropertyType::Table => put_long_string(&mut bytes, field),
            }
        }
        bytes
    }
}

fn flag(index: usize) -> u16 {
    0x8000 >> index
}
