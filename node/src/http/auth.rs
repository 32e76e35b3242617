//! Authenticates and authorizes a request: its login, the user's tags and virtual hosts, and the site that a browser
//! acts for.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use warren_machine::catalog::{Catalog, Vhost};

use super::{Call, Failure};
use crate::broker::{LoginError, User};
use crate::net::{Peer, host_name};

/// What a user's tags let them do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Use the API for what they could do over AMQP. Every other role includes this one.
    Management,
    /// Set policies and parameters.
    Policymaker,
    /// See the nodes, and everybody's connections.
    Monitoring,
    /// Everything.
    Administrator,
}

impl Role {
    /// The user tag that gives this role.
    pub(super) fn tag(self) -> &'static str {
        match self {
            Self::Management => "management",
            Self::Policymaker => "policymaker",
            Self::Monitoring => "monitoring",
            Self::Administrator => "administrator",
        }
    }

    pub(super) fn is_held_by(self, user: &User) -> bool {
        let including: &[Self] = match self {
            Self::Management => &[Self::Management, Self::Policymaker, Self::Monitoring, Self::Administrator],
            _ => &[self, Self::Administrator],
        };
        including.iter().any(|role| user.has_tag(role.tag()))
    }

    pub(super) fn refusal(self) -> Failure {
        Failure::not_authorised(match self {
            Self::Management => "Not management user",
            Self::Policymaker => "Not policymaker user",
            Self::Monitoring => "Not monitor user",
            Self::Administrator => "Not administrator user",
        })
    }
}

/// The virtual hosts that a request's answer may include.
#[derive(Clone)]
pub(super) enum VisibleVhosts {
    All,
    Only(BTreeSet<String>),
}

/// Who may use a route.
#[derive(Clone, Copy)]
pub(super) struct AccessRule {
    /// The role that the caller must have.
    pub(super) role: Role,
    /// A caller without this role also needs permissions in the path's virtual host.
    pub(super) all_vhosts_role: Role,
}

/// The result of [`authorize`]: the user, what they may see, and the rule that they have met.
pub(super) struct Authorized {
    pub(super) user: User,
    pub(super) visible_vhosts: VisibleVhosts,
    pub(super) rule: AccessRule,
}

/// Logs the caller in and checks `rule`, against the current users and permissions.
pub(super) async fn authorize<Caller: Sync>(request: &Call<Caller>, rule: AccessRule) -> Result<Authorized, Failure> {
    let AccessRule { role, all_vhosts_role } = rule;
    refuse_other_sites(request)?;
    let is_stale = request.broker().cluster().catalog().is_none();
    let mut user = log_in(request).await?;
    if is_stale && !request.method().is_safe() && !user.is_operator() {
        // The stale catalog may still have a deleted user, whose change would take effect once the quorum is back. So
        // wait for a current catalog, and log in again.
        request.broker().read(|_| ()).await?;
        user = log_in(request).await?;
    }
    if let Some(missing) = [Role::Management, role].into_iter().find(|role| !role.is_held_by(&user)) {
        return Err(missing.refusal());
    }
    let catalog = request.broker().cluster().last_known_catalog();
    let visible_vhosts =
        visible_vhosts(&catalog, &user, all_vhosts_role.is_held_by(&user), request.optional_param("vhost"))?;
    Ok(Authorized { user, visible_vhosts, rule })
}

fn visible_vhosts(
    catalog: &Catalog,
    user: &User,
    sees_all_vhosts: bool,
    named: Option<&str>,
) -> Result<VisibleVhosts, Failure> {
    let may_enter = |vhost: &&Vhost| sees_all_vhosts || vhost.permission(user.name()).is_some();
    let name = |vhost: &Vhost| vhost.name().to_owned();
    match named.map(|name| catalog.vhost(name)) {
        None if sees_all_vhosts => Ok(VisibleVhosts::All),
        None => Ok(VisibleVhosts::Only(catalog.vhosts_of(user.name()).filter(may_enter).map(name).collect())),
        Some(Ok(vhost)) if may_enter(&vhost) => Ok(VisibleVhosts::Only([name(vhost)].into())),
        Some(Ok(_)) => Err(Failure::not_authorised("User not authorised to access virtual host")),
        Some(Err(_)) => Err(Failure::not_found()),
    }
}

/// Refuses a changing request that a page of another site has made a browser send (CSRF).
pub(super) fn refuse_other_sites<Caller>(request: &Call<Caller>) -> Result<(), Failure> {
    if !request.method().is_safe() && is_from_another_site(request.headers()) {
        let reason = "a page of another site may not change anything; if this is the console behind a proxy, have the \
                      proxy pass on the browser's Host header";
        return Err(Failure::new(StatusCode::FORBIDDEN, "cross_site_request", reason));
    }
    Ok(())
}

/// The console logs in by cookie only. A browser may add a remembered password to its requests, which would outlast a
/// logout.
async fn log_in<Caller: Sync>(request: &Call<Caller>) -> Result<User, Failure> {
    if request.is_from_console() { log_in_by_cookie(request) } else { log_in_by_password(request).await }
}

pub(super) async fn log_in_by_password<Caller: Sync>(request: &Call<Caller>) -> Result<User, Failure> {
    if request.peer().is_operator() {
        return Ok(User::operator());
    }
    let (name, password) = credentials(request.headers()).ok_or_else(Failure::no_login)?;
    request.broker().log_in(&name, &password, &peer(request)).await.map_err(to_api_error)
}

pub(super) fn log_in_by_cookie<Caller>(request: &Call<Caller>) -> Result<User, Failure> {
    let log_in = |token| request.broker().log_in_by_token(&request.process().token_key, token, &peer(request)).ok();
    request.tokens().into_iter().find_map(log_in).ok_or_else(Failure::wrong_login)
}

/// The client's end of the connection. It does not count as local if the request may come from DNS rebinding.
fn peer<Caller>(request: &Call<Caller>) -> Cow<'_, Peer> {
    let is_rebound = request.peer().is_loopback() && names_another_host(request.headers());
    if is_rebound { Cow::Owned(request.peer().clone().without_local_trust()) } else { Cow::Borrowed(request.peer()) }
}

fn to_api_error(error: LoginError) -> Failure {
    match error {
        LoginError::Refused => Failure::wrong_login(),
        LoginError::NotLoopback => Failure::not_authorised("User can only log in via localhost"),
        LoginError::Busy | LoginError::Unavailable => Failure::unavailable(error.to_string()),
    }
}

/// The name and the password of basic authentication.
fn credentials(headers: &HeaderMap) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let mut parts = pair.splitn(2, |&byte| byte == b':').map(<[u8]>::to_vec);
    parts.next().zip(parts.next())
}

/// Detects DNS rebinding. Any site can make its name resolve to loopback, and its page then reaches this node through a
/// browser on this machine. Only the name in `Host` reveals that.
fn names_another_host(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST) else { return false };
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return true };
    let name = authority.host().trim_matches(['[', ']']);
    let is = |ours: &str| name.eq_ignore_ascii_case(ours);
    let is_this_machine = |whole: String| is(&whole) || whole.split('.').next().is_some_and(is);
    !(name.parse::<IpAddr>().is_ok() || is("localhost") || is_this_machine(host_name()))
}

/// A browser adds a remembered login to any page's requests, but it also names that page's site, in headers that no
/// page can set. Other clients send neither header.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let origin = text(header::ORIGIN).and_then(|origin| origin.split_once("://"));
    let is_ours = origin.zip(text(header::HOST)).is_some_and(|((_, theirs), ours)| theirs.eq_ignore_ascii_case(ours));
    headers.contains_key(header::ORIGIN) && !is_ours
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn a_browser_is_trusted_only_with_our_own_pages() {
        let host = ("host", "mq:15672");
        let cases: [(&[_], _); 8] = [
            (&[host], false),
            (&[host, ("origin", "http://mq:15672")], false),
            (&[host, ("origin", "https://proxy"), ("sec-fetch-site", "same-origin")], false),
            (&[host, ("origin", "http://mq:8080")], true),
            (&[host, ("origin", "null")], true),
            (&[("origin", "null")], true),
            (&[host, ("sec-fetch-site", "same-site")], true),
            (&[host, ("sec-fetch-site", "cross-site")], true),
        ];
        for (pairs, expected) in cases {
            assert_eq!(is_from_another_site(&headers(pairs)), expected, "{pairs:?}");
        }
    }

    #[test]
    fn only_names_that_no_site_can_own_stand_for_this_machine() {
        let is_another = |host| names_another_host(&headers(&[("host", host)]));
        let here = host_name();
        for host in ["127.0.0.1:15672", "[::1]:15672", "LocalHost", &here] {
            assert!(!is_another(host), "{host}");
        }
        let lookalike = format!("{here}.example");
        for host in ["page.example:15672", "localhost.example", "127.0.0.1.example", &lookalike, ""] {
            assert!(is_another(host), "{host}");
        }
    }

    #[test]
    fn a_password_may_hold_colons() {
        let read = |value| credentials(&headers(&[("authorization", value)]));
        assert_eq!(read("basic YTpiOmM="), Some((b"a".to_vec(), b"b:c".to_vec())));
        assert_eq!([read("Bearer YTpiOmM="), read("Basic YQ=="), read("Basic !")], [None, None, None]);
    }
}
