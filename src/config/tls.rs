//! TLS configurations from certificate files.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};

use super::values::Words;
use super::{ClientCertificates, Settings};

const OLD_VERSION: &str = "is of X.509 version 1, and only version 3 is accepted; issue it again \
    with a subjectAltName, as `openssl x509 -req -extfile` does";

/// rustls frowns on `ring` for lacking post-quantum key exchange, but it builds with only a C compiler.
#[allow(deprecated)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM", path.display());
    Ok(found)
}

/// Our own certificate, then those of its issuers.
fn chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain = certificates(path)?;
    match ParsedCertificate::try_from(&chain[0]) {
        Ok(_) => Ok(chain),
        Err(error) if is_old_version(&error) => bail!("{} {OLD_VERSION}", path.display()),
        Err(error) => bail!("{} holds a certificate that is not valid: {error}", path.display()),
    }
}

/// rustls wraps this error in a type that it does not export.
fn is_old_version(error: &rustls::Error) -> bool {
    format!("{error:?}").contains("UnsupportedCertVersion")
}

/// Says what to do if a link failed because of the other server's certificate.
pub fn explain_link_failure(error: io::Error) -> anyhow::Error {
    use rustls::CertificateError::NotValidForNameContext;
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(cause) if is_old_version(cause) => anyhow!("its certificate {OLD_VERSION}"),
        Some(rustls::Error::InvalidCertificate(cause @ NotValidForNameContext { .. })) => {
            anyhow!("{cause}; set tls-replication-name to a subjectAltName of the certificate")
        }
        _ => error.into(),
    }
}

pub(super) fn check_name(name: &str) -> Result<(), String> {
    ServerName::try_from(name).map(drop).map_err(|_| "must be a host name or an address".into())
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path)
        .with_context(|| format!("cannot read an unencrypted key from {}", path.display()))
}

/// The authorities in the file or, without one, the system's.
fn roots(authorities: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        authorities
            .map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)?,
    );
    Ok(roots)
}

/// Older versions that Redis knows are passed over.
pub(super) fn versions(names: &Words) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let is_named = |name: &str| names.0.iter().any(|given| given.eq_ignore_ascii_case(name));
    let known = [("TLSv1.2", &TLS12), ("TLSv1.3", &TLS13)].into_iter();
    let versions: Vec<_> = known.filter(|(name, _)| is_named(name)).map(|(_, one)| one).collect();
    if versions.is_empty() { Err("must include TLSv1.2 or TLSv1.3".into()) } else { Ok(versions) }
}

pub fn server_config(settings: &Settings) -> Result<Arc<ServerConfig>> {
    let (certificate, key) =
        identity(settings).context("tls-port needs tls-cert-file and tls-key-file")?;
    let versions = versions(&settings.tls_protocols).map_err(anyhow::Error::msg)?;
    let verifier = match settings.tls_auth_clients {
        ClientCertificates::Ignored => WebPkiClientVerifier::no_client_auth(),
        demand => {
            let authorities = settings
                .tls_ca_cert_file
                .as_deref()
                .context("tls-auth-clients needs tls-ca-cert-file, or set it to no")?;
            let builder = WebPkiClientVerifier::builder_with_provider(
                roots(Some(authorities))?.into(),
                provider(),
            );
            if demand == ClientCertificates::Optional {
                builder.allow_unauthenticated()
            } else {
                builder
            }
            .build()?
        }
    };
    let builder = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions)?
        .with_client_cert_verifier(verifier);
    Ok(builder
        .with_single_cert(chain(certificate)?, private_key(key)?)
        .context("tls-key-file does not go with tls-cert-file")?
        .into())
}

fn identity(settings: &Settings) -> Option<(&Path, &Path)> {
    settings.tls_cert_file.as_deref().zip(settings.tls_key_file.as_deref())
}

/// `identity` is a certificate's file and its key's.
pub fn client_config(
    authorities: Option<&Path>,
    identity: Option<(&Path, &Path)>,
) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(authorities)?);
    Ok(Arc::new(match identity {
        Some((certificate, key)) => {
            builder.with_client_auth_cert(chain(certificate)?, private_key(key)?)?
        }
        None => builder.with_no_client_auth(),
    }))
}

/// A replica shows its primary the certificate that it shows its own clients.
pub fn replica_config(settings: &Settings) -> Result<Arc<ClientConfig>> {
    client_config(settings.tls_ca_cert_file.as_deref(), identity(settings))
}
