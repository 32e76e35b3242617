//! Export and import of definitions files.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde_json::json;

use crate::broker::ErrorKind;
use crate::definitions::{self, FILE_BYTES_MAX, ImportError};
use crate::http::{Call, Failure, Reply, Role, Route, reply};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/api/definitions", Role::Administrator, export),
        Route::post("/api/definitions", Role::Administrator, import),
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
    Ok(([(header::CONTENT_TYPE, "application/json")], file).into_response())
}

/// RabbitMQ's answer has no body. Warren's lists the skipped items, if there are any.
async fn import(mut request: Call) -> Reply {
    if request.header("content-type").is_some_and(|it| it.starts_with("multipart/")) {
        return Err(Failure::bad_request("send the file as the body of the request, and not as a field of a form"));
    }
    let file = request.bytes(FILE_BYTES_MAX).await?;
    let skipped = definitions::import(request.broker(), file, request.optional_param("vhost")).await?;
    tracing::info!(user = request.user().name(), skipped = skipped.len(), "imported definitions");
    if skipped.is_empty() { reply::done() } else { reply::json(&json!({ "skipped": skipped })) }
}
