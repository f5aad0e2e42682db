//! Whom outbound TLS trusts, and which certificate it presents.

use std::{
    fs,
    path::Path,
    sync::{Arc, Once},
};

use anyhow::{Context, Result, bail, ensure};
use reqwest::ClientBuilder;
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::Verifier;

use super::{Settings, USER_AGENT, proxy::Proxy};

pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is the one provider built in")]
    rustls::crypto::ring::default_provider()
}

/// A client builder with the company CA, the client certificate and the proxy. It is not guarded: use it
/// only for addresses that the operator gave.
pub fn tls_builder(settings: &Settings) -> Result<ClientBuilder> {
    let tls = identified(settings)?.map_or_else(|| anonymous(settings), Ok)?;
    let builder = ClientBuilder::new().user_agent(USER_AGENT).tls_backend_preconfigured(tls);
    let Some(proxy) = Proxy::from_settings(settings)? else { return Ok(builder) };
    Ok(builder.proxy(reqwest::Proxy::custom(move |url| {
        (!proxy.is_bypassed_by(&url.host()?)).then(|| proxy.url.clone())
    })))
}

/// TLS without a client certificate.
pub(super) fn anonymous(settings: &Settings) -> Result<ClientConfig> {
    Ok(negotiating(trusting(settings)?.with_no_client_auth()))
}

/// TLS with the client certificate, if there is one. It shares no sessions with any other configuration,
/// since a resumed session keeps the identity that began it.
pub(super) fn identified(settings: &Settings) -> Result<Option<ClientConfig>> {
    let (cert, key) = match (&settings.client_cert, &settings.client_key) {
        (Some(cert), Some(key)) => (cert, key),
        (None, None) => return Ok(None),
        _ => bail!("--client-cert and --client-key belong together; set both or neither"),
    };
    let chain = certificates(&read("--client-cert", cert)?);
    // The parser's own error may quote a line of the key.
    let private_key = PrivateKeyDer::from_pem_slice(&read("--client-key", key)?).ok();
    let private_key = private_key.filter(|_| !chain.is_empty()).with_context(|| {
        format!(
            "--client-cert {} and --client-key {} must be a PEM certificate and its unencrypted PEM key",
            cert.display(),
            key.display()
        )
    })?;
    let config = trusting(settings)?.with_client_auth_cert(chain, private_key);
    Ok(Some(negotiating(
        config.context("cannot set up TLS; check that --client-key belongs to --client-cert")?,
    )))
}

fn negotiating(mut config: ClientConfig) -> ClientConfig {
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    config
}

fn trusting(settings: &Settings) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    // This fails only where a provider is installed already.
    let _ = crypto_provider().install_default();
    let provider = Arc::new(crypto_provider());
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let verifier = match &settings.ca_file {
        Some(path) => Verifier::new_with_extra_roots(authorities(path)?, provider)
            .with_context(|| format!("cannot use --ca-file {}", path.display()))?,
        None => match Verifier::new(provider) {
            Ok(verifier) => verifier,
            // A minimal container has no CA store, and can still speak plain HTTP.
            Err(_) => {
                static WARNED: Once = Once::new();
                let remedy = "install them or set --ca-file to reach https hosts";
                WARNED.call_once(|| tracing::warn!("this system has no CA certificates; {remedy}"));
                return Ok(builder.with_root_certificates(RootCertStore::empty()));
            }
        },
    };
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

fn authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = certificates(&read("--ca-file", path)?);
    ensure!(
        !certificates.is_empty(),
        "--ca-file {} holds no readable certificate; it must be PEM",
        path.display()
    );
    Ok(certificates)
}

/// The certificates of a PEM file, or none if it is damaged.
fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().unwrap_or_default()
}

/// Reads the file that a flag names, without the byte order mark that some editors add.
pub fn read(flag: &str, path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))?;
    Ok(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).to_vec())
}
