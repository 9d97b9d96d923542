//! The one error type. No message holds a key, a body or a secret.

use std::borrow::Cow;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    InvalidOption(Cow<'static, str>),
    #[error("The idempotency key {0}")]
    InvalidKey(&'static str),
    #[error("The idempotency scope {0}")]
    InvalidScope(&'static str),
    #[error("An uploaded file could not be read: {0}")]
    UploadUnreadable(std::io::ErrorKind),
    #[error("The request's JSON is nested more than 512 levels deep")]
    TooDeep,
    #[error("This idempotency key was already used for a different request")]
    Mismatch,
    #[error("This idempotency key belongs to another caller")]
    OtherCaller,
    #[error(
        "This idempotency key was first sent with other credentials, or to another host. That \
         request may have taken effect: repeat it as it was sent, or find out its outcome"
    )]
    UnsureCaller,
    #[error("An earlier request with this idempotency key stopped, and may have taken effect")]
    OutcomeUnknown,
    #[error("The request with this idempotency key ran, but its result could not be kept")]
    ResultUnavailable,
    #[error("The step {0:?} began before and did not finish, so it may have taken effect")]
    StepUnknown(String),
    #[error(
        "The step {0:?} ran, but its result was too large, or more than JSON or the store could hold"
    )]
    StepUnavailable(String),
    #[error("The record for this idempotency key cannot be read: {0}")]
    Unreadable(&'static str),
    #[error("{message}")]
    Store {
        /// A constant that names the cause, such as `SQLITE_BUSY`.
        reason: &'static str,
        message: String,
    },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn option(message: impl Into<Cow<'static, str>>) -> Self {
        Self::InvalidOption(message.into())
    }

    pub fn store(reason: &'static str, message: impl Into<String>) -> Self {
        let message = message.into();
        Self::Store { reason, message }
    }

    /// The `code` of the JavaScript error. A store failure keeps its own, like any client's error.
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidOption(_) => "IDEMPOTENCY_INVALID_ARGUMENT",
            Self::InvalidKey(_) | Self::InvalidScope(_) => "IDEMPOTENCY_KEY_INVALID",
            Self::UploadUnreadable(_) => "IDEMPOTENCY_BODY_UNAVAILABLE",
            Self::TooDeep => "IDEMPOTENCY_REQUEST_TOO_LARGE",
            Self::Mismatch => "IDEMPOTENCY_KEY_MISMATCH",
            Self::OtherCaller => "IDEMPOTENCY_CALLER_MISMATCH",
            // `translate` in `lib/base/errors.js` makes this a caller mismatch with the status 409.
            Self::UnsureCaller => "IDEMPOTENCY_CALLER_UNSURE",
            Self::OutcomeUnknown | Self::StepUnknown(_) => "IDEMPOTENCY_OUTCOME_UNKNOWN",
            Self::ResultUnavailable | Self::StepUnavailable(_) => "IDEMPOTENCY_RESULT_UNAVAILABLE",
            Self::Unreadable(_) => "IDEMPOTENCY_RECORD_UNREADABLE",
            Self::Store { reason, .. } => reason,
        }
    }
}
