//! One HTTP request, as its handler sees it: the caller, the path's parameters, the query and the body.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::auth::{self, Authorized, VisibleVhosts};
use super::body::BodyPermit;
use super::listing::{Columns, Listing};
use super::{ConnectionPermit, Failure, Peer, Phase, ProcessContext, Reply, Role, ServerState, body, reply};
use crate::broker::{Broker, Client, User};

/// What paths call the exchange whose name is empty.
pub(super) const DEFAULT_EXCHANGE: &str = "amq.default";

/// A caller who has not logged in.
pub(super) struct Anonymous;

/// A request to a node that is serving. Its body has not been read yet.
pub(super) struct Call<Caller = Authorized> {
    caller: Caller,
    broker: Broker,
    state: Arc<ServerState>,
    head: Parts,
    /// The values of the path's placeholders.
    params: HashMap<String, String>,
    query: HashMap<String, String>,
    /// The mutex makes the request `Sync`, which a body is not. Handlers hold a reference to the request across awaits.
    body: Mutex<Body>,
    /// Held until the request ends, because what is parsed from the body lives that long.
    body_permit: Option<BodyPermit>,
}

impl Call<Anonymous> {
    /// Fails if the node is not serving, or the path or the query is malformed.
    pub(super) async fn open(state: Arc<ServerState>, request: Request) -> Result<Self, Failure> {
        let broker = match &*state.phase.borrow() {
            Phase::Serving(broker) => broker.clone(),
            Phase::Starting => return Err(Failure::unavailable("the node is starting")),
            Phase::Stopping => return Err(Failure::unavailable("the node is stopping")),
        };
        let (mut head, body) = request.into_parts();
        let params = Path::from_request_parts(&mut head, &()).await;
        let Path(params) = params.map_err(|_| Failure::bad_request("a name in the path is not UTF-8"))?;
        let Query(query) = Query::try_from_uri(&head.uri).map_err(|error| Failure::bad_request(error.body_text()))?;
        Ok(Self { caller: Anonymous, broker, state, head, params, query, body: body.into(), body_permit: None })
    }

    pub(super) fn into_authorized(self, authorized: Authorized) -> Call {
        if let Some(permit) = self.head.extensions.get::<Arc<ConnectionPermit>>() {
            // At the connection limit the request is still answered, but a new connection may evict this one.
            let _ = permit.mark_logged_in();
        }
        let Self { broker, state, head, params, query, body, body_permit, .. } = self;
        Call { caller: authorized, broker, state, head, params, query, body, body_permit }
    }
}

impl<Caller> Call<Caller> {
    pub(super) fn broker(&self) -> &Broker {
        &self.broker
    }

    pub(super) fn process(&self) -> &ProcessContext {
        &self.state.process
    }

    pub(super) fn peer(&self) -> &Peer {
        self.head.extensions.get::<Arc<Peer>>().expect("the server adds the peer to every request")
    }

    pub(super) fn method(&self) -> &Method {
        &self.head.method
    }

    pub(super) fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    /// A header, if it is there and is UTF-8.
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.head.headers.get(name)?.as_bytes()).ok()
    }

    /// The decoded value of `{placeholder}` in the path.
    pub(super) fn name(&self, placeholder: &str) -> &str {
        self.optional_param(placeholder).expect("the route's path has this placeholder")
    }

    /// The value of a placeholder that only some of a handler's paths have.
    pub(super) fn optional_param(&self, placeholder: &str) -> Option<&str> {
        self.params.get(placeholder).map(String::as_str)
    }

    /// The value of a placeholder that names an exchange. `amq.default` becomes the empty name.
    pub(super) fn exchange(&self, placeholder: &str) -> &str {
        let name = self.name(placeholder);
        if name == DEFAULT_EXCHANGE { "" } else { name }
    }

    /// The value of a placeholder that names a queue or an exchange to create. Fails if AMQP clients could not use the
    /// name.
    pub(super) fn param_for_new_name(&self, placeholder: &str) -> Result<&str, Failure> {
        let name = self.name(placeholder);
        body::check_short("the name", name)?;
        if name.contains(['\r', '\n']) {
            return Err(Failure::bad_request("the name cannot have a line break"));
        }
        Ok(name)
    }

    pub(super) fn vhost(&self) -> &str {
        self.name("vhost")
    }

    pub(super) fn query(&self, key: &str) -> Option<&str> {
        self.query.get(key).map(String::as_str)
    }

    /// Whether the query has `key=true`.
    pub(super) fn flag(&self, key: &str) -> bool {
        self.query(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// How the query wants a list filtered, sorted and paged.
    pub(super) fn listing(&self) -> Result<Listing, Failure> {
        Listing::new(&self.query)
    }

    /// Answers with a list that is cheap to render whole.
    pub(super) async fn reply_list(&self, rows: Vec<Value>) -> Reply {
        self.listing()?.select(rows).await?.into_reply(|row| row)
    }

    /// Answers with one object, or with those of its columns that the query asks for.
    pub(super) fn reply_object(&self, object: Value) -> Reply {
        reply::json(&Columns::new(self.query("columns"))?.pick(object))
    }
}

impl Call {
    pub(super) fn user(&self) -> &User {
        &self.caller.user
    }

    pub(super) fn has(&self, role: Role) -> bool {
        role.is_held_by(self.user())
    }

    /// Whether the answer should include `vhost`: the path names no other virtual host, and the user may see this one.
    pub(super) fn includes_vhost(&self, vhost: &str) -> bool {
        match &self.caller.visible_vhosts {
            VisibleVhosts::All => true,
            VisibleVhosts::Only(vhosts) => vhosts.contains(vhost),
        }
    }

    pub(super) fn visible_vhosts(&self) -> &VisibleVhosts {
        &self.caller.visible_vhosts
    }

    /// The user as a client of the path's virtual host, with the permissions that they have over AMQP.
    pub(super) async fn client(&self) -> Result<Client, Failure> {
        Ok(self.broker.connect(self.user().clone(), self.vhost()).await?)
    }

    /// Reads the body, which must be a JSON object. An empty one counts as `{}`.
    pub(super) async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Failure> {
        body::parse(&self.bytes(body::JSON_BYTES_MAX).await?)
    }

    /// Reads the body, and then authorizes the request again: the client decides how long reading takes, and may have
    /// lost its rights meanwhile.
    pub(super) async fn bytes(&mut self, bytes_max: usize) -> Result<Bytes, Failure> {
        let body = mem::take(self.body.get_mut());
        let (bytes, body_permit) = self.state.bodies.read(self.user().name(), body, bytes_max).await?;
        self.body_permit = body_permit;
        self.review().await?;
        Ok(bytes)
    }

    /// Fails if the caller is no longer allowed to make this request.
    pub(super) async fn review(&mut self) -> Result<(), Failure> {
        self.caller = auth::authorize(self, self.caller.rule).await?;
        Ok(())
    }
}
