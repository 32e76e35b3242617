//! Answers that say yes.
#![expect(clippy::unnecessary_wraps, reason = "each is the last line of a handler")]

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::Failure;

/// What a handler returns.
pub(super) type Reply = Result<Response, Failure>;

pub(super) fn json(body: &impl Serialize) -> Reply {
    Ok(Json(body).into_response())
}

/// JSON that is written as it is read.
pub(super) fn json_stream(body: Body) -> Reply {
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub(super) fn done() -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// A `PUT` tells whether what it names is new.
pub(super) fn put(created: bool) -> Reply {
    if created { Ok(StatusCode::CREATED.into_response()) } else { done() }
}
