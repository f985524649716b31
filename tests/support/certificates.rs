//! An authority, and a certificate from it that serves on loopback for servers and clients alike.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// The paths of PEM files.
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
    _home: TempDir,
}

impl Certificates {
    pub fn generate() -> Self {
        Self::for_names(&["localhost", "127.0.0.1"])
    }

    pub fn for_names(names: &[&str]) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let certificate =
            CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();

        let home = TempDir::new().unwrap();
        let store = |name: &str, pem: String| {
            fs::write(home.path().join(name), pem).unwrap();
            home.path().join(name).display().to_string()
        };
        Self {
            authority: store("ca.crt", authority.pem()),
            certificate: store("node.crt", certificate.pem()),
            key: store("node.key", key.serialize_pem()),
            _home: home,
        }
    }

    /// The settings that give a server these files.
    pub fn flags(&self) -> [&str; 6] {
        [
            "--tls-ca-cert-file",
            &self.authority,
            "--tls-cert-file",
            &self.certificate,
            "--tls-key-file",
            &self.key,
        ]
    }
}
