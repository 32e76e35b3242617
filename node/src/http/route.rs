//! Routes: which handler answers a method and a path, and who may call it.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{self, MethodFilter};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::auth::{AccessRule, Authorized};
use super::request::DEFAULT_EXCHANGE;
use super::{Anonymous, Call, Failure, Reply, Role, ServerState, auth, console, health, reply};

/// An `async fn` that answers a request.
pub(super) trait Handler<Caller>: Fn(Call<Caller>) -> Self::Future + Copy + Send + Sync + 'static {
    type Future: Future<Output = Reply> + Send + 'static;
}

impl<Caller, F, Fut> Handler<Caller> for F
where
    F: Fn(Call<Caller>) -> Fut + Copy + Send + Sync + 'static,
    Fut: Future<Output = Reply> + Send + 'static,
{
    type Future = Fut;
}

/// A method and a path, with its handler and the role that a caller needs.
///
/// A path that contains `{vhost}` is open to administrators and to users with permissions in that virtual host. If the
/// virtual host does not exist, the answer is a 404.
#[derive(Clone)]
pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    /// `None` if the route needs no login.
    pub(super) role: Option<Role>,
    /// A caller with this role needs no permissions in the path's virtual host.
    all_vhosts_role: Role,
    respond: Arc<Respond>,
}

/// A handler with its authorization. It takes the request, and the route's `all_vhosts_role`.
type Respond = dyn Fn(Call<Anonymous>, Role) -> BoxFuture<'static, Reply> + Send + Sync;

impl Route {
    pub(super) fn get(path: &'static str, role: Role, handler: impl Handler<Authorized>) -> Self {
        Self::with_auth(Method::GET, path, role, handler)
    }

    pub(super) fn put(path: &'static str, role: Role, handler: impl Handler<Authorized>) -> Self {
        Self::with_auth(Method::PUT, path, role, handler)
    }

    pub(super) fn post(path: &'static str, role: Role, handler: impl Handler<Authorized>) -> Self {
        Self::with_auth(Method::POST, path, role, handler)
    }

    pub(super) fn delete(path: &'static str, role: Role, handler: impl Handler<Authorized>) -> Self {
        Self::with_auth(Method::DELETE, path, role, handler)
    }

    /// A `GET` that needs no login.
    pub(super) fn public(path: &'static str, handler: impl Handler<Anonymous>) -> Self {
        Self::without_auth(Method::GET, path, None, handler)
    }

    /// A route whose handler checks the caller itself. `role` is only shown in the list of routes.
    pub(super) fn without_auth(
        method: Method,
        path: &'static str,
        role: Option<Role>,
        handler: impl Handler<Anonymous>,
    ) -> Self {
        let respond = Arc::new(move |request, _| handler(request).boxed());
        Self { method, path, role, all_vhosts_role: Role::Administrator, respond }
    }

    /// Lets users with the `monitoring` tag into every virtual host.
    pub(super) fn open_to_monitors(self) -> Self {
        Self { all_vhosts_role: Role::Monitoring, ..self }
    }

    fn with_auth(method: Method, path: &'static str, role: Role, handler: impl Handler<Authorized>) -> Self {
        let respond = move |request: Call<Anonymous>, all_vhosts_role| {
            async move {
                let authorized = auth::authorize(&request, AccessRule { role, all_vhosts_role }).await?;
                let missing = health::unreachable_majority(request.broker()).unwrap_or_default();
                reply::with_missing_nodes(&missing, handler(request.into_authorized(authorized)).await)
            }
            .boxed()
        };
        Self { method, path, role: Some(role), all_vhosts_role: Role::Administrator, respond: Arc::new(respond) }
    }
}

pub(super) fn router(routes: Vec<Route>) -> Router<Arc<ServerState>> {
    let mut all = console::router().route(health::PATH, routing::get(health::check));
    for Route { method, path, all_vhosts_role, respond, .. } in routes {
        let method = MethodFilter::try_from(method).expect("a common method");
        let handler = move |State(state), request: Request| async move {
            respond(Call::open(state, request).await?, all_vhosts_role).await
        };
        all = all.route(path, routing::on(method, handler));
    }
    let wrong_method = Failure::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "Method Not Allowed");
    all.fallback(|| async { Failure::not_found() })
        .method_not_allowed_fallback(|| async { wrong_method })
        .layer(map_response(add_no_store_headers))
}

/// Responses hold users' text and change constantly, so a browser must neither cache one nor sniff it as a page.
async fn add_no_store_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Normalizes a path as RabbitMQ does: one trailing slash is ignored, and the default exchange's name may be empty.
pub(super) fn normalize(uri: &mut Uri) {
    let path = uri.path();
    let mut segments: Vec<_> = path.strip_suffix('/').unwrap_or(path).split('/').collect();
    match segments.as_mut_slice() {
        ["", "api", "exchanges", _, name @ "", ..] | ["", "api", "bindings", _, "e", name @ "", ..] => {
            *name = DEFAULT_EXCHANGE;
        }
        _ => {}
    }
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    // Parsing fails only for `/`, which has become empty and can stay as it is.
    if let Ok(normal) = (segments.join("/") + &query).parse() {
        *uri = normal;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_taken_as_rabbitmq_takes_them() {
        let cases = [
            ("/", "/"),
            ("/api/queues/", "/api/queues"),
            ("/api/queues/%2F/?page=1", "/api/queues/%2F?page=1"),
            ("/api/queues/%2F//", "/api/queues/%2F/"),
            ("/api/exchanges/%2F/", "/api/exchanges/%2F"),
            ("/api/exchanges/%2F//", "/api/exchanges/%2F/amq.default"),
            ("/api/exchanges/%2F//publish", "/api/exchanges/%2F/amq.default/publish"),
            ("/api/bindings/%2F/e//q/orders", "/api/bindings/%2F/e/amq.default/q/orders"),
        ];
        for (given, expected) in cases {
            let mut uri = Uri::from_static(given);
            normalize(&mut uri);
            assert_eq!(uri, expected);
        }
    }

    #[test]
    fn no_two_routes_collide() {
        let _ = router(crate::http::api::routes());
    }
}
