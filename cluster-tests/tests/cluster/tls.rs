//! What is on the wire: TLS for clients and between nodes, and the PROXY protocol.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::{BasicProperties, DefaultConnectionBuilder};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use warren_cluster_tests::{Client, Cluster, Node, Ports, address, all, eventually, in_time, refusal};

use crate::access::{EVERYTHING, add_user, url};

struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
type Pair = (String, String);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = params(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, name: &str) -> Pair {
        let key = KeyPair::generate().unwrap();
        (params(name).signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Example");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// A standalone node with ports for TLS, which has not been started.
struct TlsNode {
    node: Node,
    files: TempDir,
    ports: Ports,
}

impl TlsNode {
    async fn prepare(authority: &Authority) -> Self {
        let ports = Ports::claim().await;
        let files = TempDir::new().unwrap();
        let mut tls_node = Self { node: Node::new(0, &ports, &files.path().join("data")), files, ports };
        let [certificate, key] = tls_node.install(&authority.issue("node"));
        tls_node.node.command.arg("--tls-cert").arg(certificate).arg("--tls-key").arg(key);
        tls_node.node.command.args([
            "--amqps",
            &address(tls_node.ports.amqp(1)),
            "--https",
            &address(tls_node.ports.http(1)),
        ]);
        tls_node
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.files.path().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    fn install(&self, (certificate, key): &Pair) -> [PathBuf; 2] {
        [self.write("cert.pem", certificate), self.write("key.pem", key)]
    }

    /// Logs in as `guest`.
    async fn client(&self, trusted: &Authority) -> lapin::Result<Client> {
        connect(format!("amqps://guest:guest@{}", address(self.ports.amqp(1))), trusted, None).await
    }

    /// Logs in by a certificate.
    async fn external(&self, trusted: &Authority, identity: Option<Pair>) -> lapin::Result<Client> {
        connect(format!("amqps://{}/%2F?auth_mechanism=external", address(self.ports.amqp(1))), trusted, identity).await
    }
}

async fn connect(url: String, trusted: &Authority, identity: Option<Pair>) -> lapin::Result<Client> {
    let identity = identity.map(|(pem, key)| OwnedIdentity::PKCS8 { pem: pem.into(), key: key.into() });
    let tls = OwnedTLSConfig { identity, cert_chain: Some(trusted.0.pem()) };
    let builder = DefaultConnectionBuilder::new()?.with_uri_str(url).with_tls_config(tls);
    Client::over(in_time("a TLS connection", builder.connect()).await?).await
}

/// Forwards connections to a port, and records all bytes in both directions.
struct Relay {
    port: u16,
    recorded: Arc<Mutex<Vec<u8>>>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// Starts a relay that sends `preface` ahead of each client's bytes.
    async fn start(to: u16, preface: &'static [u8]) -> Self {
        let listener = TcpListener::bind(address(0)).await.unwrap();
        let recorded = Arc::<Mutex<_>>::default();
        let port = listener.local_addr().unwrap().port();
        let record = recorded.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let record = record.clone();
                connections.spawn(async move {
                    let mut server = TcpStream::connect(address(to)).await?;
                    server.write_all(preface).await?;
                    let (from_client, to_client) = client.split();
                    let (from_server, to_server) = server.split();
                    tokio::select! {
                        ended = forward(from_client, to_server, &record) => ended,
                        ended = forward(from_server, to_client, &record) => ended,
                    }
                });
            }
        });
        Self { port, recorded, _task: AbortOnDropHandle::new(task) }
    }

    fn has_carried(&self, bytes: &[u8]) -> bool {
        self.recorded.lock().unwrap().windows(bytes.len()).any(|window| window == bytes)
    }
}

async fn forward(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, record: &Mutex<Vec<u8>>) -> std::io::Result<()> {
    let mut bytes = Vec::with_capacity(64 << 10);
    while from.read_buf(&mut bytes).await? > 0 {
        to.write_all(&bytes).await?;
        record.lock().unwrap().append(&mut bytes);
    }
    Ok(())
}

#[tokio::test]
async fn amqp_and_http_work_over_tls() {
    let authority = Authority::new("ours");
    let mut tls_node = TlsNode::prepare(&authority).await;
    tls_node.node.start().await;

    // Each body is more than a socket holds, so its end has to wait in TLS's buffer.
    let client = tls_node.client(&authority).await.unwrap().with_body_bytes(8 << 20);
    client.declare("orders").await;
    client.send("orders", 0..2).await;
    assert_eq!(client.drain("orders").await, all(0..2));

    let root = reqwest::Certificate::from_pem(authority.0.pem().as_bytes()).unwrap();
    let https = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
    let request = https.get(format!("https://{}/api/whoami", address(tls_node.ports.http(1))));
    let answer: Value = request.basic_auth("guest", Some("guest")).send().await.unwrap().json().await.unwrap();
    assert_eq!(answer["name"], "guest");
    let login = https.post(format!("https://{}/api/login", address(tls_node.ports.http(1))));
    let login = login.basic_auth("guest", Some("guest")).send().await.unwrap();
    assert!(login.headers()["set-cookie"].to_str().unwrap().ends_with("; Secure"));

    assert!(Client::try_connect(&url(tls_node.ports.amqp(1), "guest", "%2F")).await.is_err(), "plain AMQP got in");
    tls_node.node.process().await_output("refusing a connection").await;
}

#[tokio::test]
async fn a_certificate_logs_its_user_in_if_the_right_authority_signed_it() {
    let ours = Authority::new("ours");
    let theirs = Authority::new("theirs");
    let mut tls_node = TlsNode::prepare(&ours).await;
    let authorities = tls_node.write("ca.pem", &ours.0.pem());
    tls_node.node.command.arg("--tls-client-ca").arg(authorities);
    tls_node.node.start().await;
    for user in ["CN=orders,O=Example", "orders"] {
        add_user(&tls_node.node.api(), user, "%2F", EVERYTHING).await;
    }
    let signs_as = async |tls_node: &TlsNode, user: &str| {
        let client = tls_node.external(&ours, Some(ours.issue("orders"))).await.unwrap();
        client.declare("signed").await;
        client.send_with(("", "signed"), 0, BasicProperties::default().with_user_id(user.into())).await;
    };

    signs_as(&tls_node, "CN=orders,O=Example").await;
    assert_eq!(refusal(&tls_node.external(&ours, Some(ours.issue("nobody"))).await.err().unwrap()).0, 403);
    assert!(tls_node.external(&ours, Some(theirs.issue("orders"))).await.is_err(), "a forged certificate got in");
    assert!(tls_node.client(&ours).await.is_err(), "a client without a certificate got in");

    tls_node.node.kill().await;
    tls_node.node.command.args(["--tls-login", "common-name", "--tls-client-cert", "optional"]);
    tls_node.node.start().await;
    signs_as(&tls_node, "orders").await;
    tls_node.client(&ours).await.unwrap();
    assert!(tls_node.external(&ours, None).await.is_err(), "EXTERNAL let in a client without a certificate");
}

#[tokio::test]
async fn new_certificates_are_reloaded_and_bad_ones_are_not() {
    let old = Authority::new("old");
    let new = Authority::new("new");
    let mut tls_node = TlsNode::prepare(&old).await;
    tls_node.node.start().await;
    let early = tls_node.client(&old).await.unwrap();

    let pair = new.issue("node");
    tls_node.write("cert.pem", &pair.0);
    tls_node.node.process().await_output("keeping the old TLS certificates").await;
    tls_node.client(&old).await.unwrap();

    tls_node.write("key.pem", &pair.1);
    eventually("the new certificate", async || tls_node.client(&new).await.is_ok()).await;
    assert!(tls_node.client(&old).await.is_err());
    early.declare("still-connected").await;
}

#[tokio::test]
async fn a_local_proxy_does_not_make_its_clients_local() {
    let authority = Authority::new("ours");
    let mut tls_node = TlsNode::prepare(&authority).await;
    tls_node.node.command.args(["--proxy-from", "127.0.0.0/8"]);
    tls_node.node.start().await;
    let amqp = tls_node.node.amqp_port;
    let http = tls_node.node.http_port;
    let amqps = tls_node.ports.amqp(1);

    let cases: [(&[u8], _); 4] = [
        (b"PROXY TCP4 127.0.0.9 127.0.0.1 4000 5672\r\n", true),
        (b"PROXY TCP4 192.0.2.7 127.0.0.1 4000 5672\r\n", false),
        (b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x08\x7f\0\0\x01\x0f\xa0\x16\x28", false),
        (b"", false),
    ];
    for (header, is_local) in cases {
        let (amqp, http, amqps) =
            tokio::join!(Relay::start(amqp, header), Relay::start(http, header), Relay::start(amqps, header));
        let plain = Client::try_connect(&url(amqp.port, "guest", "%2F")).await;
        let tls = connect(format!("amqps://guest:guest@{}", address(amqps.port)), &authority, None).await;
        let api = warren_cluster_tests::Api::new(&address(http.port), "guest", "guest");
        let (status, answer) = api.call(reqwest::Method::GET, "whoami", None).await;

        let codes = [plain, tls].map(|login| login.err().map(|error| refusal(&error).0));
        let found = (codes, status, answer.get("reason").cloned());
        let refused = ([Some(403); 2], 401, Some(json!("User can only log in via localhost")));
        assert_eq!(found, if is_local { ([None; 2], 200, None) } else { refused }, "{}", header.escape_ascii());
    }
    let log = tls_node.node.process().output();
    assert!(log.contains("192.0.2.7:4000") && log.contains("192.0.2.8:4000"), "{log}");
}

#[tokio::test]
async fn neither_a_body_nor_the_secret_can_be_read_between_nodes() {
    const SECRET: &str = "known-to-the-nodes-and-to-no-relay";
    const BODY_BYTES: usize = 256 << 10;
    let mut cluster = Cluster::prepare_of(2).await;
    let links = [Relay::start(cluster.ports.peer(0), b"").await, Relay::start(cluster.ports.peer(1), b"").await];
    for (index, node) in (0..).zip(&mut cluster.nodes) {
        node.set_peering(cluster.ports.peer(index), &[links[0].port, links[1].port]);
        node.command.env("WARREN_CLUSTER_SECRET", SECRET);
    }
    cluster.start_all().await;

    // The same kind of relay does read the body on a plain connection.
    let word = *b"readable";
    let plain = Relay::start(cluster[0].amqp_port, b"").await;
    let client = Client::connect(&url(plain.port, "guest", "%2F")).await.with_body_bytes(BODY_BYTES);
    client.declare("confidential").await;
    client.send_with(("", "confidential"), u64::from_be_bytes(word), BasicProperties::default()).await;
    assert_eq!(cluster[1].client().await.drain("confidential").await, [u64::from_be_bytes(word)]);

    // The node that bootstraps first may find the other's own address before its relay, so both send a body.
    let other = cluster[1].client().await.with_body_bytes(BODY_BYTES);
    other.declare("confidential too").await;
    other.send_with(("", "confidential too"), u64::from_be_bytes(word), BasicProperties::default()).await;

    assert!(plain.has_carried(&word));
    assert!(
        links.iter().map(|link| link.recorded.lock().unwrap().len()).sum::<usize>() > BODY_BYTES,
        "it went elsewhere"
    );
    for text in [&word, b"confidential".as_slice(), SECRET.as_bytes()] {
        assert!(!links.iter().any(|link| link.has_carried(text)), "{} is readable", text.escape_ascii());
    }
}
