//! Why a channel or a connection is closed, in RabbitMQ's codes and words.

use warren_proto::amqp091::{FrameError, FrameWriter, Malformed, MethodError, MethodId};

use crate::broker::{self, ErrorKind, LoginError};

/// Something that ends a channel or a connection.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum AmqpError {
    #[error(transparent)]
    Broker(Box<broker::Error>),

    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Method(#[from] MethodError),
    #[error("malformed content header: {0}")]
    Header(#[from] Malformed),
    #[error("content body is longer than its header announced")]
    BodyOverrun,
    #[error("expected {expected}, got non {got} frame instead")]
    OutOfTurn { expected: &'static str, got: &'static str },
    #[error("type {kind} on channel {channel}")]
    WrongChannel { kind: u8, channel: u16 },
    #[error("partly sent messages exceed {0} bytes")]
    TooMuchPartialContent(usize),
    #[error("a partly sent message has stalled, and this node needs its memory")]
    StalledContent,

    #[error("unknown authentication mechanism '{0}'")]
    UnknownMechanism(String),
    #[error("Login was refused using authentication mechanism {0}. For details see the broker logfile.")]
    LoginRefused(String),
    #[error(transparent)]
    LoginUnchecked(LoginError),
    #[error("connection refused: node connection limit ({0}) is reached")]
    TooManyConnections(usize),
    #[error("negotiated {field} = {value} is outside the allowed range ({min} to {max})")]
    Tuning { field: &'static str, value: u32, min: u32, max: u32 },
    #[error("unexpected method in connection state {0}")]
    UnexpectedMethod(&'static str),

    #[error("expected 'channel.open'")]
    ChannelNotOpen,
    #[error("second 'channel.open' seen")]
    ChannelAlreadyOpen,
    #[error("number of channels opened ({0}) has reached the negotiated channel_max ({0})")]
    TooManyChannels(u16),
    #[error("unimplemented method")]
    NotForServers,
    #[error("{0}")]
    NotImplemented(String),

    #[error("no previously declared queue")]
    NoDeclaredQueue,
    #[error("unknown delivery tag {0}")]
    UnknownDeliveryTag(u64),

    #[error("cannot switch from {from} to {to} mode")]
    SwitchedMode { from: &'static str, to: &'static str },
    #[error("reply consumer cannot acknowledge")]
    ReplyConsumerAcknowledges,
    #[error("reply consumer already set")]
    SecondReplyConsumer,
    #[error(
        "delivery acknowledgement on channel {channel} timed out. Timeout value used: {limit_ms} ms. This timeout \
         value can be configured, see consumers doc guide to learn more"
    )]
    ConsumerTimedOut { channel: u16, limit_ms: u64 },
    #[error("attempt to reuse consumer tag '{0}'")]
    ConsumerTagReused(String),

    #[error("consumer '{0}' lost contact with its queue, and this client does not take consumer_cancel_notify")]
    ConsumerLost(String),
    #[error("broker forced connection closure with reason 'shutdown'")]
    Shutdown,
    #[error("{0}")]
    Forced(String),
}

impl From<broker::Error> for AmqpError {
    fn from(error: broker::Error) -> Self {
        Self::Broker(Box::new(error))
    }
}

/// What an error closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Channel,
    Connection,
}

/// A reply code of the specification, with its name and what it closes.
struct ReplyCode {
    code: u16,
    name: &'static str,
    scope: Scope,
}

const fn reply_code(code: u16, name: &'static str, scope: Scope) -> ReplyCode {
    ReplyCode { code, name, scope }
}

const CONNECTION_FORCED: ReplyCode = reply_code(320, "CONNECTION_FORCED", Scope::Connection);
const ACCESS_REFUSED: ReplyCode = reply_code(403, "ACCESS_REFUSED", Scope::Channel);
const NOT_FOUND: ReplyCode = reply_code(404, "NOT_FOUND", Scope::Channel);
const RESOURCE_LOCKED: ReplyCode = reply_code(405, "RESOURCE_LOCKED", Scope::Channel);
const PRECONDITION_FAILED: ReplyCode = reply_code(406, "PRECONDITION_FAILED", Scope::Channel);
const FRAME_ERROR: ReplyCode = reply_code(501, "FRAME_ERROR", Scope::Connection);
const COMMAND_INVALID: ReplyCode = reply_code(503, "COMMAND_INVALID", Scope::Connection);
const CHANNEL_ERROR: ReplyCode = reply_code(504, "CHANNEL_ERROR", Scope::Connection);
const UNEXPECTED_FRAME: ReplyCode = reply_code(505, "UNEXPECTED_FRAME", Scope::Connection);
const RESOURCE_ERROR: ReplyCode = reply_code(506, "RESOURCE_ERROR", Scope::Connection);
const NOT_ALLOWED: ReplyCode = reply_code(530, "NOT_ALLOWED", Scope::Connection);
const NOT_IMPLEMENTED: ReplyCode = reply_code(540, "NOT_IMPLEMENTED", Scope::Connection);
const INTERNAL_ERROR: ReplyCode = reply_code(541, "INTERNAL_ERROR", Scope::Connection);

impl AmqpError {
    /// Names the method that caused the error.
    pub(super) fn at(self, method: MethodId) -> Failure {
        Failure { error: self, method }
    }

    /// There is no wildcard arm: each new variant has to choose.
    fn reply(&self) -> ReplyCode {
        match self {
            Self::Broker(error) => match error.kind() {
                ErrorKind::NoVhost | ErrorKind::NotAdmitted => NOT_ALLOWED,
                ErrorKind::NotFound => NOT_FOUND,
                ErrorKind::Locked => RESOURCE_LOCKED,
                ErrorKind::Forbidden => ACCESS_REFUSED,
                ErrorKind::Invalid => PRECONDITION_FAILED,
                ErrorKind::Failed => INTERNAL_ERROR,
                ErrorKind::Evicted => CONNECTION_FORCED,
            },
            Self::OutOfTurn { .. } | Self::WrongChannel { .. } | Self::Header(Malformed::ContentClass(_)) => {
                UNEXPECTED_FRAME
            }
            Self::Frame(_) | Self::Method(_) | Self::Header(_) | Self::BodyOverrun => FRAME_ERROR,
            Self::TooMuchPartialContent(_) | Self::StalledContent => RESOURCE_ERROR,
            Self::UnknownMechanism(_) | Self::NotForServers => COMMAND_INVALID,
            Self::LoginRefused(_) => ACCESS_REFUSED,
            Self::LoginUnchecked(_) => INTERNAL_ERROR,
            Self::TooManyConnections(_)
            | Self::Tuning { .. }
            | Self::TooManyChannels(_)
            | Self::ConsumerTagReused(_) => NOT_ALLOWED,
            Self::UnexpectedMethod(_) | Self::ChannelNotOpen | Self::ChannelAlreadyOpen => CHANNEL_ERROR,
            Self::NotImplemented(_) => NOT_IMPLEMENTED,
            Self::NoDeclaredQueue => NOT_FOUND,
            Self::UnknownDeliveryTag(_)
            | Self::SwitchedMode { .. }
            | Self::ReplyConsumerAcknowledges
            | Self::SecondReplyConsumer
            | Self::ConsumerTimedOut { .. } => PRECONDITION_FAILED,
            Self::ConsumerLost(_) | Self::Shutdown | Self::Forced(_) => CONNECTION_FORCED,
        }
    }
}

/// An error, and the method that caused it.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) error: AmqpError,
    pub(super) method: MethodId,
}

impl From<AmqpError> for Failure {
    fn from(error: AmqpError) -> Self {
        error.at(MethodId::NONE)
    }
}

impl From<FrameError> for Failure {
    fn from(error: FrameError) -> Self {
        AmqpError::from(error).into()
    }
}

impl From<MethodError> for Failure {
    fn from(error: MethodError) -> Self {
        AmqpError::from(error).at(error.0)
    }
}

impl Failure {
    pub(super) fn scope(&self) -> Scope {
        self.error.reply().scope
    }

    /// The reply text. It may hold a client's own text, so log it escaped.
    pub(super) fn text(&self) -> String {
        // Some clients cannot read a NUL in a short string.
        format!("{} - {}", self.error.reply().name, self.error).replace('\0', "\\0")
    }

    /// Writes `channel.close`, or on channel 0 `connection.close`.
    pub(super) fn write(&self, out: &mut FrameWriter, channel: u16) {
        out.close(channel, self.error.reply().code, &self.text(), self.method);
    }
}
