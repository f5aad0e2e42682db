//! Why a request got no usable reply, in plain words and without the URL, which may hold a secret.

use std::{error::Error as StdError, io, time::Duration};

use super::policy::Refusal;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Forbidden(#[from] Refusal),
    #[error("timed out: no complete reply within {0:?}")]
    Timeout(Duration),
    #[error("the reply is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("name not found: {0}")]
    NameNotFound(String),
    /// The connection could not be made, or broke.
    #[error("{0}")]
    Connection(String),
    /// The server speaks TLS, but one side rejected the other.
    #[error("{0}")]
    Tls(String),
    /// The server answered with a redirect that cannot be followed.
    #[error("{0}")]
    Redirect(String),
    /// The request itself cannot be sent.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Forbidden(_))
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut cause: &(dyn StdError + 'static) = &error;
        loop {
            if let Some(own) = cause.downcast_ref::<Self>() {
                return own.clone();
            }
            match cause.downcast_ref::<rustls::Error>() {
                Some(rustls::Error::InvalidMessage(_)) => {
                    return Self::Connection("the server does not speak TLS; its address may be http".into());
                }
                Some(tls) => return Self::Tls(describe_tls(tls)),
                None => {}
            }
            let io = cause.downcast_ref::<io::Error>();
            if let Some(words) = io.and_then(|io| describe_io(io.kind())) {
                return Self::Connection(words.into());
            }
            // An I/O error's `source` skips the error that it wraps.
            match io.and_then(io::Error::get_ref).map(|inner| inner as _).or_else(|| cause.source()) {
                Some(next) => cause = next,
                None if error.is_timeout() => return Self::Connection("the connection timed out".into()),
                None => return Self::Connection(format!("the exchange failed: {cause}")),
            }
        }
    }
}

fn describe_io(kind: io::ErrorKind) -> Option<&'static str> {
    use io::ErrorKind::*;
    match kind {
        ConnectionRefused => Some("connection refused"),
        ConnectionReset | ConnectionAborted | BrokenPipe => Some("connection reset by the server"),
        HostUnreachable | NetworkUnreachable => Some("no route to the host"),
        UnexpectedEof => Some("the connection closed before the reply was complete"),
        _ => None,
    }
}

fn describe_tls(error: &rustls::Error) -> String {
    use rustls::{AlertDescription, CertificateError::*, Error::*};
    match error {
        InvalidCertificate(UnknownIssuer) => {
            "the certificate is from an unknown authority; trust it with --ca-file".into()
        }
        InvalidCertificate(Expired | ExpiredContext { .. }) => "the certificate has expired".into(),
        InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            "the certificate is not valid yet".into()
        }
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "the certificate is for another host name".into()
        }
        InvalidCertificate(other) => format!("the certificate is not valid: {other}"),
        AlertReceived(AlertDescription::CertificateRequired) => {
            "the server requires a client certificate; set --client-cert and --client-key".into()
        }
        other => format!("TLS failed: {other}"),
    }
}
