//! Exit codes. They are those of `sysexits.h`, which scripts know from `rabbitmqctl`.

use std::fmt::Display;
use std::process::ExitCode;

/// Why a command has failed, as far as a script can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    /// Nobody reads the output any more, as after `| head`. This counts as success, and nothing is reported.
    BrokenPipe = 0,
    /// A failure that no other code fits.
    Failure = 1,
    /// The command line is wrong.
    Usage = 64,
    /// The node has refused what it was given, or what was named does not exist.
    Data = 65,
    /// A file cannot be read.
    NoInput = 66,
    /// There is no such user.
    NoUser = 67,
    /// The node cannot be reached, or cannot serve.
    Unavailable = 69,
    /// The node has failed to carry out the request.
    Software = 70,
    /// The output cannot be written.
    Output = 74,
    /// A timeout. The request may have taken effect all the same.
    TempFail = 75,
    /// The login was refused, or does not allow this.
    NoPermission = 77,
    /// The configuration is wrong.
    Config = 78,
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Failure {
    exit: Exit,
    reason: String,
}

impl Exit {
    /// An error that ends the program with this code, whatever context is added to it.
    pub(super) fn because(self, reason: impl Display) -> anyhow::Error {
        Failure { exit: self, reason: format!("{reason:#}") }.into()
    }

    pub(super) fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Failure, |failure| failure.exit)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
