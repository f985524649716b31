//! Connects to PostgreSQL, reading a URL's TLS parameters as `psql` does.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn connect(url: &str) -> Result<Client> {
    let (url, security) = Security::take_from(url);
    let mut config: Config = url.parse()?;
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("bloomgate load");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    let (client, connection) = config.connect(security.connector()?).await?;
    // Should the connection fail, so does the client's next call.
    tokio::spawn(connection);
    Ok(client)
}

/// The parameters that `tokio-postgres` leaves to its caller.
#[derive(Default)]
struct Security {
    verifies: bool,
    authorities: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Security {
    fn take_from(url: &str) -> (String, Self) {
        let mut security = Self::default();
        let Some((base, parameters)) = url.split_once('?') else { return (url.into(), security) };
        let path = |text| Some(percent_decode_str(text).decode_utf8_lossy().as_ref().into());
        let mut kept = Vec::new();
        for parameter in parameters.split('&') {
            match parameter.split_once('=') {
                Some(("sslmode", "verify-ca" | "verify-full") | ("sslrootcert", "system")) => {
                    security.verifies = true;
                    kept.push("sslmode=require");
                }
                Some(("sslrootcert", file)) => {
                    security.verifies = true;
                    security.authorities = path(file);
                }
                Some(("sslcert", file)) => security.certificate = path(file),
                Some(("sslkey", file)) => security.key = path(file),
                _ => kept.push(parameter),
            }
        }
        (format!("{base}?{}", kept.join("&")), security)
    }

    fn connector(&self) -> Result<MakeRustlsConnect> {
        ensure!(self.certificate.is_some() == self.key.is_some(), "sslcert and sslkey go together");
        let identity = self.certificate.as_deref().zip(self.key.as_deref());
        let mut config =
            Arc::unwrap_or_clone(tls::client_config(self.authorities.as_deref(), identity)?);
        if !self.verifies {
            let algorithms = tls::provider().signature_verification_algorithms;
            config.dangerous().set_certificate_verifier(Arc::new(AnyCertificate(algorithms)));
        }
        Ok(MakeRustlsConnect::new(config))
    }
}

/// `sslmode=prefer` and `require` encrypt without asking who the server is. A stock installation
/// has a self-signed certificate, and could not be reached otherwise.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
