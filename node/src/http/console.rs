//! The files of the web console, which are built into the program. They need no login, and hold no data.

use axum::Router;
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use include_dir::{Dir, include_dir};

use super::{Failure, Reply};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/ui");

/// The content security policy: only the console's own files may run or load, no text can become markup, and no other
/// page may frame the console.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) fn router<State: Clone + Send + Sync + 'static>() -> Router<State> {
    Router::new()
        .route("/", get(async || file("index.html")))
        .route("/ui/{*path}", get(async |Path(path): Path<String>| file(&path)))
}

fn file(path: &str) -> Reply {
    let (file, media_type) = FILES.get_file(path).zip(media_type(path)).ok_or_else(Failure::not_found)?;
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    Ok((headers, file.contents()).into_response())
}

fn media_type(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')?.1 {
        "html" => Some("text/html; charset=utf-8"),
        "css" => Some("text/css; charset=utf-8"),
        "js" => Some("text/javascript; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}
