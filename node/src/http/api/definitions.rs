//! Export and import of definitions files.

use std::convert::Infallible;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::stream;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::broker::ErrorKind;
use crate::definitions::{self, FILE_BYTES_MAX, ImportError};
use crate::http::{Call, Failure, Reply, Role, Route, reply};

/// The field of a form that has the file, and how many fields are searched for it.
const FILE_FIELD: &str = "file";
const FORM_FIELDS_MAX: usize = 16;

const NOT_IN_A_FILE_NAME: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'@').remove(b' ');

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/definitions", Role::Administrator, export),
        Route::post("/api/definitions", Role::Administrator, import),
        Route::get("/api/all-configuration", Role::Administrator, export),
        Route::post("/api/all-configuration", Role::Administrator, import),
        Route::get("/api/definitions/{vhost}", Role::Administrator, export),
        Route::post("/api/definitions/{vhost}", Role::Administrator, import),
    ]
}

impl From<ImportError> for Failure {
    /// An import that was cut short never gets a 400, which promises that nothing has changed.
    fn from(error: ImportError) -> Self {
        match error {
            ImportError::Failed(error) => error.into(),
            ImportError::CutShort { ref cause, .. } if cause.kind() == ErrorKind::Failed => {
                Self::unavailable(error.to_string())
            }
            ImportError::CutShort { .. } => Self::new(StatusCode::CONFLICT, "conflict", error.to_string()),
        }
    }
}

async fn export(request: Call) -> Reply {
    let file = definitions::export(request.broker(), request.optional_param("vhost")).await?;
    let attachment = request.query("download").map(|name| {
        [(
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=\"{}\"", utf8_percent_encode(name, NOT_IN_A_FILE_NAME)),
        )]
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], attachment, file).into_response())
}

/// RabbitMQ's answer has no body. Warren's lists the skipped items, if there are any.
async fn import(mut request: Call) -> Reply {
    let mut file = request.bytes(FILE_BYTES_MAX).await?;
    if let Some(content_type) = request.header("content-type").filter(|it| it.starts_with("multipart/")) {
        let unreadable = |error| Failure::bad_request(format!("the form cannot be read: {error}"));
        let found = file_in_form(content_type, file).await.map_err(unreadable)?;
        file = found.ok_or_else(|| Failure::bad_request(format!("the form has no field '{FILE_FIELD}'")))?;
    }
    let skipped =
        definitions::import(request.broker(), request.user().name(), file, request.optional_param("vhost")).await?;
    tracing::info!(user = request.user().name(), skipped = skipped.len(), "imported definitions");
    if skipped.is_empty() { reply::done() } else { reply::json(&json!({ "skipped": skipped })) }
}

async fn file_in_form(content_type: &str, body: Bytes) -> multer::Result<Option<Bytes>> {
    let body = stream::iter([Ok::<_, Infallible>(body)]);
    let mut form = multer::Multipart::new(body, multer::parse_boundary(content_type)?);
    for _ in 0..FORM_FIELDS_MAX {
        let Some(field) = form.next_field().await? else { break };
        if field.name() == Some(FILE_FIELD) {
            return field.bytes().await.map(Some);
        }
    }
    Ok(None)
}
