//! An agent's card as it is true through the gateway: its URLs, the credentials that a caller needs there, and
//! only the capabilities that work.

use http::header::AUTHORIZATION;

use crate::card::{self, Binding, Card, Grant, Interface, Mechanism, Requirement, Scheme, Security};
use crate::catalog::Representative;
use crate::model::{Agent, Caller, Claims, Deprecation, Instance, Kind, Problem, Visibility, fold};
use crate::protocol::Json;
use crate::protocol::a2a::{Dialect, Version};
use crate::relay::admit::Ingress;
use crate::relay::headers::{Carrier, TOKEN_HEADER, carrier};
use crate::relay::mcp::describe_tools;
use crate::relay::transport::Link;
use crate::relay::upstream::Upstream;
use crate::relay::{Address, Failure, Relay, offload};

/// The name of the scheme for Callsign's own token.
const OWN_SCHEME: &str = "callsign";

impl Relay {
    /// The card of the instance that new work would go to. It does not change from one request to the next.
    /// With it comes the deprecation of that instance's version.
    pub async fn card(
        &self,
        caller: &Caller,
        address: &Address,
    ) -> Result<(Card, Option<Deprecation>), Problem> {
        let agent = self.representative(caller, address).await?;
        let by = Representative::nearest_matching(&agent, &address.query()?.filter, &self.catalog.prefer);
        let upstream = by.instance.and_then(|instance| self.upstreams.get(&agent, instance));
        let card = self.rebuilt(by.served_card(), caller, address, &agent, upstream.as_deref());
        Ok((card, agent.deprecation_of(by.edition).cloned()))
    }

    /// Whether a call of `agent` needs a token of this registry.
    pub fn needs_token_for(&self, agent: &Agent) -> bool {
        agent.record.visibility == Visibility::Private || self.refusal(&Caller::default(), agent).is_some()
    }

    /// Why no call of `caller` would be relayed to `agent`.
    pub fn refusal(&self, caller: &Caller, agent: &Agent) -> Option<Problem> {
        let lacks_token = self.needs_token && caller.is_anonymous();
        lacks_token
            .then(|| Problem::needs_token("The gateway needs a token."))
            .or(self.check_caller(caller, agent).err())
    }

    /// Whether the calls of `caller` reach `instance` with a stored credential.
    pub fn has_credential(&self, caller: &Caller, agent: &Agent, instance: &Instance) -> bool {
        // Not by way of an upstream, since making one adds the agent to the metrics.
        let urls = instance.edition.card.interfaces.iter().filter_map(Interface::http_url);
        urls.flat_map(|url| self.upstreams.credentials.at(&agent.id, &url))
            .any(|credential| credential.serves(caller))
    }

    fn rebuilt(
        &self,
        mut card: Card,
        caller: &Caller,
        address: &Address,
        agent: &Agent,
        upstream: Option<&Upstream>,
    ) -> Card {
        let interface = |dialect: Dialect| Interface {
            url: format!("{}{address}", self.public_url),
            binding: if dialect.is_rest() { Binding::HttpJson } else { Binding::JsonRpc },
            protocol_version: dialect.version().as_str().into(),
            tenant: None,
            foreign_loopback: false,
        };
        card.interfaces = Dialect::ALL.map(interface).into();
        card.capabilities.push_notifications &= self.push_client.is_some() && agent.record.kind == Kind::A2a;
        if let Some(wanted) = address.named_skill().map(fold) {
            card.skills.retain(|skill| fold(&skill.id) == wanted || fold(&skill.name) == wanted);
        }
        if agent.record.kind == Kind::Mcp {
            describe_tools(&mut card, agent, caller);
        }
        let is_stored = upstream.is_some_and(|upstream| upstream.credential(caller).is_some());
        if is_stored || address.named_skill().is_some() {
            card.security = None;
        }
        secure(&mut card, self.needs_token_for(agent));
        card
    }
}

/// The extended card that the instance at the end of `link` gave, as it is true through the gateway.
pub async fn extended_card(
    ingress: &Ingress,
    link: &Link,
    card: Json,
    version: Version,
) -> Result<Json, Failure> {
    let (relay, caller, address) = (ingress.relay.clone(), ingress.caller.clone(), ingress.address.clone());
    let (agent, upstream) = (link.attempt.agent.clone(), link.upstream().clone());
    let rebuild = move |card: Json| {
        let no_card = |_| Failure::invalid_reply(&agent.id, "answered with an extended card that is no card");
        let mut card = card::read(card.as_str().as_bytes(), Some(&upstream.url)).map_err(no_card)?.card;
        // No reviewer has seen an extended card, so it may claim no more than the one that is served.
        if agent.review().is_some() && !caller.belongs_to(agent.id.namespace()) {
            Claims::in_card(Card::clone(&upstream.edition.card)).replace_in(&mut card);
        }
        let card = relay.rebuilt(card, &caller, &address, &agent, Some(&upstream));
        let form = if version == Version::V1 { card::Dialect::V1 } else { card::Dialect::V03 };
        Ok(Json::from(&card::render(&card, form).card))
    };
    offload(card.as_str().len(), move || rebuild(card)).await
}

/// Keeps the agent's schemes that can pass the gateway, and adds Callsign's token where a call needs it.
fn secure(card: &mut Card, needs_token: bool) {
    let Security { mut schemes, mut requirements } = card.security.take().map(|it| *it).unwrap_or_default();
    schemes.retain(|scheme| carrier(&scheme.mechanism).is_some());
    let takes_authorization =
        |scheme: &Scheme| carrier(&scheme.mechanism) == Some(Carrier::Header(AUTHORIZATION));
    let is_shared = schemes.iter().any(takes_authorization);
    let mut own = own_scheme(is_shared, needs_token);
    while schemes.iter().any(|scheme| scheme.name == own.name) {
        own.name.push('_');
    }
    let adapt = |alternatives: &mut Vec<Requirement>| {
        let scheme = |grant: &Grant| schemes.iter().find(|scheme| scheme.name == grant.scheme);
        alternatives.retain(|all| all.iter().all(|grant| scheme(grant).is_some()));
        for all in alternatives {
            if needs_token || all.iter().filter_map(scheme).any(takes_authorization) {
                all.push(Grant { scheme: own.name.clone(), scopes: Vec::new() });
                all.sort();
            }
        }
    };
    for skill in &mut card.skills {
        let mut own = skill.security.to_vec();
        adapt(&mut own);
        skill.security = own.into();
    }
    adapt(&mut requirements);
    if requirements.is_empty() {
        requirements.push(Requirement::new());
        adapt(&mut requirements);
    }
    schemes.extend((needs_token || is_shared).then_some(own));
    match schemes.is_empty() {
        true => card.skills.iter_mut().for_each(|skill| skill.security.clear()),
        false => card.security = Some(Box::new(Security { schemes, requirements })),
    }
}

/// `is_shared` says that the agent wants `Authorization` for itself.
fn own_scheme(is_shared: bool, needs_token: bool) -> Scheme {
    let mechanism = match is_shared {
        true => Mechanism::ApiKey { location: Some("header"), name: Some(TOKEN_HEADER.into()) },
        false => Mechanism::Http { scheme: "Bearer".into(), bearer_format: None },
    };
    let description = if needs_token {
        "A token of this registry."
    } else {
        "A token of this registry, or the word `anonymous`."
    };
    Scheme { name: OWN_SCHEME.into(), description: description.into(), mechanism }
}
