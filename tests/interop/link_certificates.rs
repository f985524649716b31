//! Certificates that Redis takes and a link between servers must make sense of.

use std::fs;
use std::net::TcpListener;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bloomgate::internals::config::tls::provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::program::assert_contains;
use crate::redis_server::{wait_for_link, wait_for_link_error};
use crate::support::{Certificates, Server, free_port};

fn replica_of(port: u16, certificates: &Certificates) -> Server {
    let link = ["--tls-replication", "yes", "--replicaof", "127.0.0.1", &port.to_string()];
    Server::start(&[&certificates.flags()[..], &link].concat())
}

fn as_version_1(certificates: &Certificates) -> CertificateDer<'static> {
    const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
    let mut bytes = CertificateDer::from_pem_file(&certificates.certificate).unwrap().to_vec();
    let field = bytes.windows(5).position(|field| field == VERSION_3).unwrap();
    bytes[field + 4] = 0;
    bytes.into()
}

#[test]
fn a_primary_dialled_by_its_address_may_have_a_certificate_for_a_name() {
    let certificates = Certificates::for_names(&["cache.test"]);
    let port = free_port();
    let _primary =
        Server::start(&[&certificates.flags()[..], &["--tls-port", &port.to_string()]].concat());
    let replica = replica_of(port, &certificates);
    let mut client = replica.connect();
    assert_contains(&wait_for_link_error(&mut client, "set tls-replication-name"), "cache.test");
    client.run("CONFIG SET tls-replication-name a/b").assert_error("must be a host name");
    client.run("CONFIG SET tls-replication-name other.test").assert_ok();
    wait_for_link_error(&mut client, "other.test");
    client.run("CONFIG SET tls-replication-name cache.test").assert_ok();
    wait_for_link(&mut client);
}

#[test]
fn our_own_version_1_certificate_is_refused_as_such() {
    let certificates = Certificates::generate();
    let body = BASE64_STANDARD.encode(as_version_1(&certificates));
    let pem = format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    fs::write(&certificates.certificate, pem).unwrap();
    for purpose in [["--tls-port", &free_port().to_string()], ["--tls-replication", "yes"]] {
        let mut server = Server::new(&[&certificates.flags()[..], &purpose].concat());
        assert_contains(&server.try_run().unwrap_err(), "node.crt is of X.509 version 1");
    }
}

#[test]
fn a_primarys_version_1_certificate_is_refused_as_such() {
    let certificates = Certificates::generate();
    let key = PrivateKeyDer::from_pem_file(&certificates.key).unwrap();
    let key = provider().key_provider.load_private_key(key).unwrap();
    let identity = CertifiedKey::new(vec![as_version_1(&certificates)], key);
    let config = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    let config = Arc::new(config);
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let _ = rustls::ServerConnection::new(config.clone()).unwrap().complete_io(&mut socket);
        }
    });
    let replica = replica_of(port, &certificates);
    wait_for_link_error(&mut replica.connect(), "its certificate is of X.509 version 1");
}
