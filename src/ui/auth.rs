//! How to authenticate, in plain words.

use crate::card::{AuthKind, FlowKind, OauthFlow, RequiredScheme};

/// What to send. Backticks mark what is to be typed as it stands.
pub fn instruction(scheme: &RequiredScheme) -> String {
    const BEARER: &str = "`Authorization: Bearer TOKEN`";
    match scheme.kind {
        AuthKind::None => "Send no credentials.".into(),
        AuthKind::ApiKey => match (scheme.location.as_deref(), &scheme.parameter) {
            (Some("query"), Some(name)) => format!("Send an API key in the query parameter `{name}`."),
            (Some(place), Some(name)) => format!("Send an API key in the {place} `{name}`."),
            (None, Some(name)) => format!("Send an API key as `{name}`. The card does not say where."),
            (_, None) => "Send an API key. The card does not say under which name.".into(),
        },
        AuthKind::Bearer => match &scheme.bearer_format {
            Some(format) => format!("Send a token ({format}) in the header {BEARER}."),
            None => format!("Send a token in the header {BEARER}."),
        },
        AuthKind::Basic => "Send a user name and a password with HTTP Basic authentication.".into(),
        AuthKind::Oauth2 => format!("Get an OAuth 2 access token and send it in the header {BEARER}."),
        AuthKind::Oidc => {
            format!("Get a token from its OpenID Connect provider and send it in the header {BEARER}.")
        }
        AuthKind::Mtls => "Connect with a client certificate (mutual TLS).".into(),
        AuthKind::Other => {
            format!(
                "Use the scheme `{}`. Its provider can tell you how.",
                scheme.scheme.as_ref().unwrap_or(&scheme.name)
            )
        }
    }
}

pub fn flow(flow: &OauthFlow) -> &'static str {
    match flow.kind {
        FlowKind::AuthorizationCode if flow.pkce_required => "For a person (authorization code, with PKCE)",
        FlowKind::AuthorizationCode => "For a person (authorization code)",
        FlowKind::ClientCredentials => "For a program (client credentials)",
        FlowKind::DeviceCode => "For a device without a browser (device code)",
        FlowKind::Implicit => "For a page in a browser (implicit)",
        FlowKind::Password => "With a user's password",
    }
}
