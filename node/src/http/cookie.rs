//! The cookie in which a browser keeps its login token.
//!
//! The cookie counts only in a request that has the header [`CONSOLE`]. No link or form can set a header, and no other
//! site's script may, since the API answers no CORS preflight. So the cookie is useless even to a page on another port
//! of this host, which `SameSite` does not keep out.

use std::time::Duration;

use axum::http::header;
use sha2::{Digest, Sha256};

use super::Call;

/// Marks a request from the console. It logs in by its cookie alone, and a failure opens no password dialog.
const CONSOLE: &str = "warren-console";

/// Browsers take a cookie with this prefix only from this very host, and only over TLS.
const SECURE_PREFIX: &str = "__Host-";

impl<Caller> Call<Caller> {
    pub(super) fn is_from_console(&self) -> bool {
        self.headers().contains_key(CONSOLE)
    }

    /// The tokens in the request's cookies. A browser may have one from the plain port and another from the TLS port.
    pub(super) fn tokens(&self) -> Vec<&str> {
        let name = self.cookie_name();
        let lines = self.headers().get_all(header::COOKIE).iter().filter_map(|it| str::from_utf8(it.as_bytes()).ok());
        let cookies = lines.flat_map(|line| line.split(';')).filter_map(|cookie| cookie.trim().split_once('='));
        cookies.filter(|(it, _)| it.trim_start_matches(SECURE_PREFIX) == name).map(|(_, token)| token).collect()
    }

    /// The `Set-Cookie` value that makes the browser keep `token` for the time `life`.
    pub(super) fn cookie(&self, token: &str, life: Duration) -> String {
        // If a proxy terminates TLS, only the page's origin shows that the browser uses it.
        let is_secure = self.peer().tls.is_some() || self.header("origin").is_some_and(|it| it.starts_with("https:"));
        let (prefix, secure) = if is_secure { (SECURE_PREFIX, "; Secure") } else { ("", "") };
        let name = self.cookie_name();
        let seconds = life.as_secs();
        format!("{prefix}{name}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}")
    }

    /// Cookies ignore ports, so the name depends on the cluster, in case two clusters share a host.
    fn cookie_name(&self) -> String {
        let digest = Sha256::digest(self.broker().cluster().name());
        format!("warren-{digest:.8x}")
    }
}
