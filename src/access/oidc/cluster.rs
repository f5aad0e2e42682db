//! Accepting the tokens of a Kubernetes cluster's service accounts.

use anyhow::Context;
use compact_str::CompactString;

use super::jwt::Jwt;
use super::provider::{Discovery, Provider, Published};
use super::settings::grant;
use super::{PROVIDER_TIMEOUT, Verified, claimed};
use crate::card::signature::parse_key_set;
use crate::model::{Caller, Code, Grant, Identity, Problem, Role, check_label};

/// The claim in which Kubernetes says whose token it is.
const CLAIM: &str = "kubernetes.io";

#[derive(clap::Args, Clone)]
#[group(id = "service-account-settings")]
pub struct Settings {
    /// Accept the Kubernetes service-account tokens that were made for this audience
    #[arg(long, env = "CALLSIGN_KUBERNETES_AUDIENCE", value_name = "TEXT", value_parser = audience)]
    pub kubernetes_audience: Option<String>,
    /// What service accounts may do besides reading their namespace: a comma list of
    /// NAMESPACE/ACCOUNT=ROLE[:NAMESPACE], where * is any, and the role is by default for the account's namespace
    #[arg(
        long, env = "CALLSIGN_KUBERNETES_ROLES", value_name = "LIST", value_delimiter = ',', value_parser = rule,
        requires = "kubernetes_audience",
    )]
    kubernetes_roles: Vec<Rule>,
}

fn audience(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_own = !text.is_empty() && !text.contains("kubernetes.default");
    is_own
        .then(|| text.into())
        .ok_or("use a name of Callsign's own, such as callsign, and not the API server's")
}

/// The accounts that match get `role`.
#[derive(Clone)]
struct Rule {
    /// Absent for any.
    namespace: Option<CompactString>,
    /// Absent for any.
    account: Option<CompactString>,
    role: Role,
    reach: Reach,
}

/// Where a rule's role holds.
#[derive(Clone)]
enum Reach {
    OwnNamespace,
    Namespace(CompactString),
    Everywhere,
}

fn rule(text: &str) -> Result<Rule, String> {
    const FORM: &str = "write NAMESPACE/ACCOUNT=ROLE or NAMESPACE/ACCOUNT=ROLE:NAMESPACE, such as \
                        shop/*=writer,ci/deployer=writer:*";
    let (who, what) = text.split_once('=').ok_or(FORM)?;
    let (namespace, account) = who.trim().split_once('/').ok_or(FORM)?;
    let is_name = |name: &str| name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    let pattern = |name: &str| match name {
        "*" => Ok(None),
        name if !name.is_empty() && is_name(name) => Ok(Some(name.into())),
        _ => Err(FORM),
    };
    let everywhere = what.trim().strip_suffix(":*");
    let Grant { role, namespace: place } = grant(everywhere.unwrap_or(what.trim()))?;
    let reach = match (place, everywhere) {
        (Some(_), Some(_)) => return Err(FORM.into()),
        (Some(place), None) => Reach::Namespace(place),
        (None, Some(_)) => Reach::Everywhere,
        (None, None) => Reach::OwnNamespace,
    };
    Ok(Rule { namespace: pattern(namespace)?, account: pattern(account)?, role, reach })
}

impl Rule {
    fn grant(&self, namespace: &str, account: &str) -> Option<Grant> {
        let fits = |pattern: &Option<CompactString>, name: &str| pattern.as_ref().is_none_or(|it| it == name);
        let place = match &self.reach {
            Reach::OwnNamespace => Some(namespace.into()),
            Reach::Namespace(other) => Some(other.clone()),
            Reach::Everywhere => None,
        };
        (fits(&self.namespace, namespace) && fits(&self.account, account))
            .then_some(Grant { role: self.role, namespace: place })
    }
}

pub struct ServiceAccounts {
    audience: String,
    rules: Vec<Rule>,
    provider: Provider,
}

impl ServiceAccounts {
    /// `None` unless they are switched on. Nothing is fetched yet.
    pub fn new(
        settings: &Settings,
        client: Option<kube::Client>,
        refresh: std::time::Duration,
    ) -> Option<Self> {
        let (audience, client) = settings.kubernetes_audience.clone().zip(client)?;
        let provider =
            Provider::start("the Kubernetes API server".into(), refresh, move || fetch(client.clone()));
        Some(Self { audience, rules: settings.kubernetes_roles.clone(), provider })
    }

    /// Whether the token says that it is a service account's.
    pub fn is_claimed_by(jwt: &Jwt) -> bool {
        jwt.claims.get(CLAIM).is_some()
    }

    pub fn is_audience_of(&self, jwt: &Jwt) -> bool {
        jwt.values("aud").contains(&self.audience.as_str())
    }

    pub(super) async fn verify(&self, jwt: &Jwt<'_>) -> Result<Verified, Problem> {
        let audience = &self.audience;
        if !Self::is_claimed_by(jwt) {
            let issuer = claimed(jwt, "iss");
            return Err(refusal(format!("was issued by {issuer}, and not to a service account (`iss`)")));
        }
        if !self.is_audience_of(jwt) {
            return Err(refusal(format!(
                "is meant for {}, and not for {audience} (`aud`)",
                claimed(jwt, "aud")
            )));
        }
        let expires_at = jwt.expiry().map_err(refusal)?;
        let published = self.provider.published().await?;
        let issuer = &published.discovery.issuer;
        if jwt.text("iss") != Some(issuer) {
            return Err(refusal(format!(
                "was issued by {}, and not by {issuer} (`iss`)",
                claimed(jwt, "iss")
            )));
        }
        // By default the issuer is also the audience of the tokens that open the API server.
        if issuer == audience {
            return Err(refusal(
                "is meant for the API server, which `kubernetes-audience` must not name (`aud`)",
            ));
        }
        let under = self.provider.signer_of(jwt).await?.map_err(refusal)?;
        Ok(Verified { caller: self.caller(jwt)?.into(), expires_at, under })
    }

    fn caller(&self, jwt: &Jwt) -> Result<Caller, Problem> {
        let text = |path: &str| jwt.values(&format!("{CLAIM}.{path}")).first().copied();
        let (namespace, account) = (text("namespace").zip(text("serviceaccount.name")))
            .ok_or_else(|| refusal(format!("names no service account (`{CLAIM}`)")))?;
        // A namespace with a name that Callsign reserves holds no agents.
        let own = check_label(namespace)
            .ok()
            .map(|()| Grant { role: Role::Reader, namespace: Some(namespace.into()) });
        let mapped = self.rules.iter().filter_map(|rule| rule.grant(namespace, account));
        let identity = Identity::ServiceAccount { name: format!("{namespace}/{account}").into() };
        Ok(Caller { identity, grants: own.into_iter().chain(mapped).collect() })
    }
}

/// Asks the API server itself, with Callsign's own credentials. It refuses anonymous callers, and the address that it
/// advertises for its keys may be out of a pod's reach.
async fn fetch(client: kube::Client) -> anyhow::Result<Published> {
    let get = async |path: &str| {
        let reply = client.request_text(http::Request::get(path).body(Vec::new())?);
        tokio::time::timeout(PROVIDER_TIMEOUT, reply).await?.with_context(|| {
            format!("cannot read {path}, which needs the ClusterRole system:service-account-issuer-discovery")
        })
    };
    let discovery: Discovery = serde_json::from_str(&get("/.well-known/openid-configuration").await?)?;
    let keys = parse_key_set(get("/openid/v1/jwks").await?.as_bytes()).map_err(anyhow::Error::msg)?;
    Ok(Published { discovery, keys })
}

fn refusal(fault: impl std::fmt::Display) -> Problem {
    let remedy =
        "Mount a projected service-account token with this registry's audience, and read it for each call.";
    Problem::new(Code::UNAUTHENTICATED, format!("The token {fault}. {remedy}"))
}
