//! The management API of one node, as one user.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::in_time;

/// Paths start after `/api/`, and are taken as they are: the caller encodes the names in them.
#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    address: String,
    user: String,
    password: String,
}

impl Api {
    /// Nothing is sent until the first call.
    pub fn new(address: &str, user: &str, password: &str) -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().expect("an HTTP client");
        Self { client, address: address.to_owned(), user: user.to_owned(), password: password.to_owned() }
    }

    /// The same node, as someone else.
    #[must_use]
    pub fn as_user(&self, user: &str, password: &str) -> Self {
        Self { user: user.to_owned(), password: password.to_owned(), ..self.clone() }
    }

    /// A request with the login, for a test that needs more than JSON.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, &format!("/api/{path}")).basic_auth(&self.user, Some(&self.password))
    }

    /// A request without the login. Its path starts at the root.
    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.address))
    }

    /// The status and the body, which is `null` if it is empty.
    pub async fn call(&self, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
        let request = body.iter().fold(self.request(method, path), RequestBuilder::json);
        let response = in_time(path, request.send()).await.expect("the node answers");
        let status = response.status().as_u16();
        let text = response.text().await.expect("the whole answer");
        let body = if text.is_empty() { Ok(Value::Null) } else { serde_json::from_str(&text) };
        (status, body.unwrap_or_else(|_| panic!("{path} answered {status} with {text:?}, which is not JSON")))
    }

    /// A `GET` that must succeed.
    pub async fn get(&self, path: &str) -> Value {
        self.succeed(Method::GET, path, None).await
    }

    /// A `PUT` that must succeed.
    pub async fn put(&self, path: &str, body: Value) {
        self.succeed(Method::PUT, path, Some(body)).await;
    }

    /// A `POST` that must succeed.
    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.succeed(Method::POST, path, Some(body)).await
    }

    /// A `DELETE` that must succeed.
    pub async fn delete(&self, path: &str) -> Value {
        self.succeed(Method::DELETE, path, None).await
    }

    /// Gives a user all three permissions on everything in a virtual host.
    pub async fn permit_all(&self, vhost: &str, user: &str) {
        let patterns = json!({ "configure": ".*", "write": ".*", "read": ".*" });
        self.put(&format!("permissions/{vhost}/{user}"), patterns).await;
    }

    async fn succeed(&self, method: Method, path: &str, body: Option<Value>) -> Value {
        let (status, answer) = self.call(method.clone(), path, body).await;
        assert!((200..300).contains(&status), "{method} {path} gave {status}: {answer}");
        answer
    }
}
