//! Reads the arguments of a request, and says what an invalid one was given for.

use std::ops::RangeInclusive;

use warren_machine::Table;

use warren_machine::arguments::{self, Invalid, Problem};

use crate::broker::{Error, Subject};

/// The arguments of one request. Each method returns `None` for one that is absent.
#[derive(Clone, Copy)]
pub(in crate::broker) struct Arguments<'a> {
    pub(in crate::broker) table: &'a Table,
    pub(in crate::broker) subject: &'a Subject,
}

impl<'a> Arguments<'a> {
    pub(in crate::broker) fn integer(self, name: &'static str) -> Result<Option<i64>, Error> {
        arguments::Arguments(self.table).integer(name).map_err(|invalid| self.refusal(invalid))
    }

    pub(in crate::broker) fn amount(
        self,
        name: &'static str,
        range: RangeInclusive<i64>,
    ) -> Result<Option<u64>, Error> {
        arguments::Arguments(self.table).amount(name, range).map_err(|invalid| self.refusal(invalid))
    }

    pub(in crate::broker) fn short_text(self, name: &'static str) -> Result<Option<&'a [u8]>, Error> {
        arguments::Arguments(self.table).short_text(name).map_err(|invalid| self.refusal(invalid))
    }

    pub(in crate::broker) fn refuse_streams(self, names: &[&'static str]) -> Result<(), Error> {
        arguments::Arguments(self.table).refuse_streams(names).map_err(|invalid| self.refusal(invalid))
    }

    fn refusal(self, invalid: Invalid) -> Error {
        Error::from_arguments(self.subject.clone(), invalid)
    }
}

impl Error {
    pub(in crate::broker) fn from_arguments(subject: Subject, Invalid { name, problem }: Invalid) -> Self {
        match problem {
            Problem::NotAName(found) => Self::InvalidExchangeName { subject, name, found },
            problem => Self::InvalidArgument { subject, name, problem },
        }
    }
}
