//! A client of the management API. Paths are lists of segments after `/api/`, so that a name stays one segment.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Certificate, Client, Method, RequestBuilder, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Address;
use crate::cli::exit::Exit;
use crate::net::{HTTP_SOCKET, SocketPath};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A client of one node's API, with the login if one is needed. Its errors say what to do, and carry their [`Exit`]
/// code.
pub(in crate::cli) struct Api {
    client: Client,
    address: Address,
    /// The socket path that `client` connects to is valid only while this value lives.
    _socket: Option<SocketPath>,
}

impl Api {
    pub(super) fn new(address: Address, ca_pem: Option<&str>, timeout: Duration) -> anyhow::Result<Self> {
        // A redirect would take the request's body, which may hold a password, somewhere else.
        let mut builder = Client::builder().timeout(timeout).redirect(redirect::Policy::none());
        let mut socket = None;
        match &address {
            Address::Local { data_dir } => {
                let path = SocketPath::of(data_dir, HTTP_SOCKET).map_err(|error| address.unreachable(&error))?;
                builder = builder.unix_socket(path.as_ref()).no_proxy().tls_certs_only([]);
                socket = Some(path);
            }
            Address::Remote { url, .. } => {
                if is_loopback(url) {
                    builder = builder.no_proxy();
                }
                // The system's certificates are loaded only if they are needed: a small image has none.
                if ca_pem.is_some() || url.scheme() == "http" {
                    builder = builder.tls_certs_only(ca_pem.map(certificates).transpose()?.unwrap_or_default());
                }
            }
        }
        Ok(Self { client: builder.build().context("cannot set up an HTTP client")?, address, _socket: socket })
    }

    pub(in crate::cli) fn address(&self) -> &Address {
        &self.address
    }

    pub(in crate::cli) async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<T> {
        self.send(self.request(Method::GET, path)?).await
    }

    /// A `GET` of something that may not exist.
    pub(in crate::cli) async fn find<T: DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<Option<T>> {
        self.send_if_found(self.request(Method::GET, path)?).await
    }

    pub(in crate::cli) async fn post<T: DeserializeOwned>(&self, path: &[&str], body: &Value) -> anyhow::Result<T> {
        self.send(self.request(Method::POST, path)?.json(body)).await
    }

    pub(in crate::cli) async fn put(&self, path: &[&str], body: &Value) -> anyhow::Result<()> {
        self.send::<Value>(self.request(Method::PUT, path)?.json(body)).await.map(drop)
    }

    /// A `DELETE` that tells whether there was anything to delete.
    pub(in crate::cli) async fn delete_if_found(&self, path: &[&str]) -> anyhow::Result<bool> {
        Ok(self.send_if_found::<Value>(self.request(Method::DELETE, path)?).await?.is_some())
    }

    /// Succeeds if the node's `/health` does.
    pub(in crate::cli) async fn check_health(&self) -> anyhow::Result<()> {
        self.send::<Value>(self.client.get(self.url("health"))).await.map(drop)
    }

    /// Like [`Self::check_health`], but a drained node passes too, if it can serve clients.
    pub(in crate::cli) async fn check_serving(&self) -> anyhow::Result<()> {
        let (status, body) = self.execute(self.client.get(self.url("health"))).await?;
        let is_serving = serde_json::from_slice::<Value>(&body).is_ok_and(|answer| answer["serving"] == true);
        if is_serving { Ok(()) } else { self.read::<Value>(status, &body).map(drop) }
    }

    /// Succeeds if the node answers at all.
    pub(in crate::cli) async fn ping(&self) -> anyhow::Result<()> {
        self.execute(self.client.get(self.url("health"))).await.map(drop)
    }

    /// A request to add a query, headers or a body to.
    pub(in crate::cli) fn request(&self, method: Method, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        let request = self.client.request(method, self.url(&format!("api/{}", encode(path)?)));
        Ok(match &self.address {
            Address::Local { .. } => request,
            Address::Remote { login, .. } => request.basic_auth(&login.user, Some(&login.password)),
        })
    }

    /// Sends a request that must succeed, and parses the answer. An empty body reads as `null`.
    pub(in crate::cli) async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        let (status, body) = self.execute(request).await?;
        self.read(status, &body)
    }

    pub(in crate::cli) async fn send_if_found<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> anyhow::Result<Option<T>> {
        let (status, body) = self.execute(request).await?;
        if status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.read(status, &body).map(Some)
    }

    fn url(&self, path: &str) -> Url {
        let mut url = match &self.address {
            Address::Local { .. } => Url::parse("http://localhost").expect("it is a URL"),
            Address::Remote { url, .. } => url.clone(),
        };
        // A proxy may serve the node under a prefix. A URL that already ends in `/api` is accepted too.
        let prefix = url.path().trim_end_matches('/').trim_end_matches("/api").to_owned();
        url.set_path(&format!("{prefix}/{path}"));
        url
    }

    async fn execute(&self, request: RequestBuilder) -> anyhow::Result<(StatusCode, Bytes)> {
        let answer = async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        };
        answer.await.map_err(|error| {
            if error.is_timeout() {
                Exit::TempFail.because(format_args!("the node at {} has not answered in time", self.address))
            } else {
                self.address.unreachable(anyhow::Error::from(error.without_url()).root_cause())
            }
        })
    }

    fn read<T: DeserializeOwned>(&self, status: StatusCode, body: &[u8]) -> anyhow::Result<T> {
        if status.is_success() {
            return serde_json::from_slice(if body.is_empty() { b"null" } else { body }).map_err(|error| {
                Exit::Software.because(format_args!("cannot parse the answer from {}: {error}", self.address))
            });
        }
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let reason = reason_in(&body).unwrap_or_else(|| format!("{} says {status}", self.address));
        Err(match (status.as_u16(), &self.address) {
            (401 | 403, Address::Remote { login, .. }) => {
                Exit::NoPermission.because(format_args!("user '{}' was refused: {reason}", login.user))
            }
            (401 | 403, Address::Local { .. }) => Exit::NoPermission.because(reason),
            (429, _) => Exit::TempFail.because(reason),
            (400..=499, _) => Exit::Data.because(reason),
            (503, _) if body["alarms"].is_array() => Exit::Unavailable.because(reason),
            (502..=504, _) => Exit::Unavailable.because(format_args!("the node cannot serve: {reason}")),
            _ => Exit::Software.because(reason),
        })
    }
}

impl Address {
    /// The error for a node that could not be reached.
    pub(in crate::cli) fn unreachable(&self, cause: &(dyn std::error::Error + 'static)) -> anyhow::Error {
        use io::ErrorKind::{ConnectionRefused, NotFound, PermissionDenied};
        match (self, cause.downcast_ref().map(io::Error::kind)) {
            (Self::Local { .. }, Some(NotFound | ConnectionRefused)) => Exit::Unavailable.because(format_args!(
                "no node is running in {self}, or it is still starting; --data-dir, --config or --url reaches another"
            )),
            (Self::Local { .. }, Some(PermissionDenied)) => Exit::NoPermission
                .because(format_args!("{self} is private: run this as the node's user or as root, or use --url")),
            _ => Exit::Unavailable.because(format_args!("cannot reach the node at {self}: {cause}")),
        }
    }
}

/// The reason in the body of a failed request. If that was a check for alarms, it says which nodes have which.
fn reason_in(body: &Value) -> Option<String> {
    let reason = body["reason"].as_str()?;
    let Some(alarms) = body["alarms"].as_array() else { return Some(reason.to_owned()) };
    let describe =
        |alarm: &Value| Some(format!("{} is low on {}", alarm["node"].as_str()?, alarm["resource"].as_str()?));
    Some(format!("{reason}: {}", alarms.iter().filter_map(describe).join(", ")))
}

fn encode(path: &[&str]) -> anyhow::Result<String> {
    // However they are encoded, these names would lead to another path, and a command would act on the wrong object.
    if let Some(name) = path.iter().find(|name| matches!(**name, "" | "." | "..")) {
        return Err(Exit::Usage.because(format_args!("the name '{name}' cannot be used in the management API")));
    }
    Ok(path.iter().map(|name| utf8_percent_encode(name, RESERVED)).join("/"))
}

fn certificates(pem: &str) -> anyhow::Result<Vec<Certificate>> {
    let certificates = Certificate::from_pem_bundle(pem.trim_start_matches('\u{feff}').as_bytes()).unwrap_or_default();
    ensure!(!certificates.is_empty(), Exit::Config.because("the CA file holds no certificate in PEM form"));
    Ok(certificates)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::client::Login;

    fn url_of(base: &str, path: &[&str]) -> anyhow::Result<String> {
        let login = Login { user: "u".into(), password: "p".into() };
        let api = Api::new(Address::Remote { url: base.parse()?, login }, None, Duration::from_secs(1))?;
        Ok(api.request(Method::GET, path)?.build()?.url().to_string())
    }

    #[test]
    fn a_name_stays_one_segment() {
        let url = url_of("http://localhost:1", &["queues", "/", "a b/é?#%2F\t\\.x"]).unwrap();
        assert_eq!(url, "http://localhost:1/api/queues/%2F/a%20b%2F%C3%A9%3F%23%252F%09%5C.x");
        for name in ["", ".", ".."] {
            let error = url_of("http://localhost:1", &["queues", "/", name, "contents"]).unwrap_err();
            assert_eq!(Exit::of(&error), Exit::Usage, "{name:?}");
        }
    }

    #[test]
    fn a_prefix_is_kept_and_api_is_not_doubled() {
        for base in ["http://localhost/mq", "http://localhost/mq/", "http://localhost/mq/api/"] {
            assert_eq!(url_of(base, &["users"]).unwrap(), "http://localhost/mq/api/users");
        }
    }
}
