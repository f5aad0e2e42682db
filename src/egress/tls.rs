//! Whom outbound TLS trusts, and which certificate it presents.

use std::{fs, path::Path, sync::LazyLock};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Certificate, ClientBuilder, Identity};

use super::Settings;

/// A minimal container has no CA store, and reqwest then refuses to build a client even for plain HTTP.
static HAS_SYSTEM_ROOTS: LazyLock<bool> = LazyLock::new(|| {
    let found = ClientBuilder::new().no_proxy().build().is_ok();
    if !found {
        tracing::warn!(
            "this system has no CA certificates; install them or set --ca-file to reach https hosts"
        );
    }
    found
});

pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is the one provider built in")]
    rustls::crypto::ring::default_provider()
}

/// A client builder with the company CA and the client certificate. It is not guarded: use it only for
/// addresses that the operator gave.
pub fn tls_builder(settings: &Settings) -> Result<ClientBuilder> {
    // This fails only where a provider is installed already.
    let _ = crypto_provider().install_default();
    let builder = ClientBuilder::new().user_agent(concat!("callsign/", env!("CARGO_PKG_VERSION")));
    let builder = match &settings.ca_file {
        Some(path) => builder.tls_certs_merge(authorities(path)?),
        None if *HAS_SYSTEM_ROOTS => builder,
        None => builder.tls_certs_only([]),
    };
    match (&settings.client_cert, &settings.client_key) {
        (Some(cert), Some(key)) => Ok(builder.identity(identity(cert, key)?)),
        (None, None) => Ok(builder),
        _ => bail!("--client-cert and --client-key belong together; set both or neither"),
    }
}

fn authorities(path: &Path) -> Result<Vec<Certificate>> {
    let certificates = Certificate::from_pem_bundle(&read("--ca-file", path)?).unwrap_or_default();
    ensure!(
        !certificates.is_empty(),
        "--ca-file {} holds no readable certificate; it must be PEM",
        path.display()
    );
    Ok(certificates)
}

fn identity(cert: &Path, key: &Path) -> Result<Identity> {
    let pem = [read("--client-cert", cert)?, read("--client-key", key)?].join(&b'\n');
    // The parser's own error may quote a line of the key.
    Identity::from_pem(&pem).ok().with_context(|| {
        format!(
            "--client-cert {} and --client-key {} must be a PEM certificate and its unencrypted PEM key",
            cert.display(),
            key.display()
        )
    })
}

/// Reads the file that a flag names, without the byte order mark that some editors add.
pub(super) fn read(flag: &str, path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {flag} {}", path.display()))?;
    Ok(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).to_vec())
}
