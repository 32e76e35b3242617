//! Error responses, in RabbitMQ's form.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::broker::{Error, ErrorKind};

/// An HTTP status, and a JSON body with `error` for programs and `reason` for people.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub(super) struct Failure {
    status: StatusCode,
    error: &'static str,
    reason: String,
    /// Whether the response has `WWW-Authenticate`, for which a browser opens a password dialog.
    challenges: bool,
}

impl Failure {
    pub(super) fn new(status: StatusCode, error: &'static str, reason: impl Into<String>) -> Self {
        Self { status, error, reason: reason.into(), challenges: false }
    }

    pub(super) fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub(super) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    /// For a user who has logged in, and may not do this.
    pub(super) fn not_authorised(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub(super) fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    /// Appends a note to the reason.
    pub(super) fn noting(self, note: &str) -> Self {
        Self { reason: format!("{}; {note}", self.reason), ..self }
    }

    pub(super) fn no_login() -> Self {
        Self { challenges: true, ..Self::wrong_login() }
    }

    /// RabbitMQ spells this one with a z.
    pub(super) fn wrong_login() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            _ if matches!(error, Error::NoUser(_)) => Self::bad_request(error.to_string()),
            _ if matches!(error, Error::ProtectedVhost(_)) => {
                Self::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", error.to_string())
            }
            ErrorKind::NoVhost => Self::not_found(),
            ErrorKind::NotFound => Self::new(StatusCode::NOT_FOUND, "not_found", error.to_string()),
            ErrorKind::Forbidden | ErrorKind::NotAdmitted => Self::not_authorised(error.to_string()),
            ErrorKind::Locked | ErrorKind::Invalid => Self::bad_request(error.to_string()),
            ErrorKind::Failed | ErrorKind::Evicted => Self::unavailable(error.to_string()),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({ "error": self.error, "reason": self.reason }))).into_response();
        if self.challenges {
            let challenge = HeaderValue::from_static(r#"Basic realm="Warren", charset="UTF-8""#);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
