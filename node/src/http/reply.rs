//! Successful responses.
#![expect(clippy::unnecessary_wraps, reason = "each is the last line of a handler")]

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;

use super::Failure;

const MISSING_NODES: &str = "warren-missing-nodes";
const NOT_IN_A_LIST: &AsciiSet = &CONTROLS.add(b',').add(b'%');

/// What a handler returns.
pub(super) type Reply = Result<Response, Failure>;

pub(super) fn json(body: &impl Serialize) -> Reply {
    Ok(Json(body).into_response())
}

/// A JSON body that is produced as the client reads it.
pub(super) fn json_stream(body: Body) -> Reply {
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub(super) fn done() -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The answer to a `PUT`: 201 if the object is new, and otherwise 204.
pub(super) fn put(created: bool) -> Reply {
    if created { Ok(StatusCode::CREATED.into_response()) } else { done() }
}

/// Adds a header that names the nodes which did not answer. An error gets it too, since even "not found" may be wrong
/// without them.
pub(super) fn with_missing_nodes(missing: &[String], reply: Reply) -> Reply {
    let mut response = reply.into_response();
    if !missing.is_empty() {
        let names = missing.iter().map(|name| utf8_percent_encode(name, NOT_IN_A_LIST)).join(", ");
        response.headers_mut().insert(MISSING_NODES, HeaderValue::try_from(names).expect("it is printable ASCII"));
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_of_a_node_fits_the_header() {
        let reply = with_missing_nodes(&["n1".into(), "é,\n".into()], Err(Failure::not_found())).ok().unwrap();
        assert_eq!(reply.status(), 404);
        assert_eq!(reply.headers()[MISSING_NODES], "n1, %C3%A9%2C%0A");
    }
}
