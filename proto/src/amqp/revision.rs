//! Changes a few of a message's properties, and leaves every other byte as it was.

use std::borrow::Cow;

use super::cursor::Cursor;
use super::writer::{put_long_string, put_short_string};
use super::{Properties, Table, TableBuf, Value};

/// How a property is delimited.
#[derive(Clone, Copy)]
enum Form {
    Fixed(usize),
    Short,
    Long,
}

const FORMS: [Form; 14] = {
    use Form::{Fixed, Long, Short};
    [Short, Short, Long, Fixed(1), Fixed(1), Short, Short, Short, Short, Fixed(8), Short, Short, Short, Short]
};
const HEADERS: usize = 2;
const REPLY_TO: usize = 6;
const EXPIRATION: usize = 7;

/// Properties that are being changed.
#[derive(Debug)]
pub struct Revision<'a> {
    /// In the order of [`FORMS`], without their lengths.
    fields: [Option<Cow<'a, [u8]>>; FORMS.len()],
}

impl<'a> Properties<'a> {
    /// Begins a changed copy.
    pub fn revise(&self) -> Revision<'a> {
        let mut cursor = Cursor(self.bytes);
        let flags = cursor.u16().unwrap_or_default();
        let fields = std::array::from_fn(|index| match FORMS[index] {
            _ if flags & flag(index) == 0 => None,
            Form::Fixed(len) => cursor.0.split_off(..len),
            Form::Short => cursor.short_string().ok(),
            Form::Long => cursor.long_string().ok(),
        });
        Revision { fields: fields.map(|field| field.map(Cow::Borrowed)) }
    }
}

impl<'a> Revision<'a> {
    /// Cuts out every header of this name.
    pub fn remove_header(&mut self, name: &str) {
        if let Some(headers) = &mut self.fields[HEADERS] {
            *headers = TableBuf::without(Table(headers), name).0.into();
        }
    }

    /// Makes this the last header, and the only one of its name.
    pub fn set_header(&mut self, name: &str, value: Value<'_>) {
        let mut headers = TableBuf::without(Table(self.fields[HEADERS].as_deref().unwrap_or_default()), name);
        headers.push(name, value);
        self.fields[HEADERS] = Some(headers.0.into());
    }

    /// The address must fit a short string.
    pub fn set_reply_to(&mut self, address: &'a [u8]) {
        self.fields[REPLY_TO] = Some(address.into());
    }

    /// Lifts the time to live.
    pub fn remove_expiration(&mut self) {
        self.fields[EXPIRATION] = None;
    }

    /// The properties, from the flags on.
    pub fn encode(&self) -> Vec<u8> {
        let present = || self.fields.iter().enumerate().filter_map(|(index, field)| Some((index, field.as_deref()?)));
        let mut bytes = present().fold(0, |flags, (index, _)| flags | flag(index)).to_be_bytes().to_vec();
        for (index, field) in present() {
            match FORMS[index] {
                Form::Fixed(_) => bytes.extend_from_slice(field),
                Form::Short => put_short_string(&mut bytes, field),
                Form::Long => put_long_string(&mut bytes, field),
            }
        }
        bytes
    }
}

fn flag(index: usize) -> u16 {
    0x8000 >> index
}
