//! TLS to the servers, which the driver knows only by their IP addresses.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};

use crate::store::{Result, StoreError};

/// TLS to ScyllaDB. The default trusts the system's authorities.
#[derive(Clone, Default)]
pub struct Tls {
    /// Trusted in place of the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// Our own certificate chain and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// A server's certificate must have one of these in place of its address, if there are any.
    pub names: Vec<String>,
}

fn unusable(error: impl std::fmt::Display) -> StoreError {
    StoreError::Unusable(format!("could not set up TLS to the store: {error}"))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    read.map_err(|error| unusable(format_args!("{}: {error}", path.display())))
}

impl Tls {
    pub(super) fn config(&self) -> Result<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_file {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(unusable(
                "there is no certificate authority to trust; give --store-ca a PEM file",
            ));
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = ByName {
            usual: WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .map_err(unusable)?,
            names: self
                .names
                .iter()
                .map(|name| name.clone().try_into().map_err(unusable))
                .collect::<Result<_>>()?,
        };
        let builder = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions();
        let builder = builder
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| unusable(format_args!("{}: {error}", key.display())))?;
        builder.with_client_auth_cert(certificates(chain)?, key).map_err(unusable)
    }
}

/// Makes all the usual checks, against the operator's names.
#[derive(Debug)]
struct ByName {
    usual: Arc<WebPkiServerVerifier>,
    names: Vec<ServerName<'static>>,
}

type Checked<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for ByName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        address: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        let verify = |name| self.usual.verify_server_cert(certificate, chain, name, ocsp, now);
        self.names.iter().map(verify).reduce(Checked::or).unwrap_or_else(|| verify(address))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
