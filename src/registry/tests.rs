//! The rules, run against a draft or through the writer, on a SQLite file.

use std::time::Duration;

use serde_json::json;

use super::Removal;
use super::*;
use crate::model::{
    Agent, AgentId, Format, Grant, Labels, Precondition, PrivateName, Role, SourceId, SourceRecord,
    Visibility,
};
use crate::search::{self, Search};
use crate::store::{Formats, Location};

struct Fixture {
    registry: Arc<Registry>,
    _folder: tempfile::TempDir,
}

impl std::ops::Deref for Fixture {
    type Target = Registry;

    fn deref(&self) -> &Registry {
        &self.registry
    }
}

fn caller(role: Role, namespace: Option<&str>) -> Caller {
    let identity = crate::model::Identity::Admin;
    Caller { identity, grants: vec![Grant { role, namespace: namespace.map(Into::into) }] }
}

fn admin() -> Caller {
    caller(Role::Admin, None)
}

fn id(name: &str) -> AgentId {
    AgentId::new("default", name).unwrap()
}

fn instance(id: &str) -> Registration {
    Registration { instance: Some(id.into()), ..Registration::default() }
}

fn private() -> Registration {
    Registration { visibility: Some(Visibility::Private), ..instance("a") }
}

fn source(host: &str) -> SourceRecord {
    SourceRecord { url: format!("http://{host}/"), namespace: "default".into(), ..SourceRecord::default() }
}

fn code<T>(outcome: Result<T, Problem>) -> Option<Code> {
    outcome.err().map(|problem| problem.code)
}

impl Fixture {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open(&Location::new(None, folder.path()).unwrap()).await.unwrap());
        let settings = search::Settings { model: "none".into(), embeddings_url: None, embeddings_key: None };
        let search = Search::start(&settings, &Default::default(), Arc::new(StoredVectors(store.clone())));
        let catalog = Arc::new(Catalog::new(search.unwrap(), false, Default::default()).unwrap());
        Self { registry: Registry::start(store, catalog, Vec::new(), 100).await.unwrap(), _folder: folder }
    }

    /// The card of an agent that `host` serves. Nothing here contacts it.
    fn card(&self, name: &str, host: &str) -> Submission {
        let interface = json!({"url": format!("http://{host}/a2a"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
        let card = json!({"name": name, "description": "Works.", "version": "1.0.0", "supportedInterfaces": [interface], "skills": []});
        self.read_card(card.to_string().into(), format!("http://{host}/").parse().ok(), Vec::new()).unwrap()
    }

    fn crawled(&self, entry: &str, name: &str, host: &str) -> Crawled {
        Crawled { entry: entry.into(), identifier: None, card: self.card(name, host) }
    }

    async fn push(&self, name: &str, push: Registration) -> Result<Registered, Problem> {
        self.register(&admin(), self.card(name, "pushed.test"), push).await
    }

    async fn crawl(&self, name: &str, host: &str) -> SourceId {
        self.put_source(&admin(), source(host), Some(self.crawled("", name, host)), None).await.unwrap();
        source(host).id()
    }

    fn agent(&self, name: &str) -> Option<Arc<Agent>> {
        self.catalog.snapshot().agents.get(id(name).as_str()).cloned()
    }

    fn names(&self) -> Vec<String> {
        let mut names =
            Vec::from_iter(self.catalog.snapshot().agents.all().map(|it| it.id.name().to_owned()));
        names.sort();
        names
    }

    fn position(&self) -> u64 {
        self.catalog.revision().seq
    }
}

#[tokio::test]
async fn a_push_that_changes_nothing_and_a_renewal_log_nothing() {
    let registry = Fixture::start().await;
    let leased = || Registration { ttl: Some(Duration::from_secs(60)), ..instance("a") };
    assert!(registry.push("Desk", leased()).await.unwrap().is_new);
    assert!(!registry.push("Desk", leased()).await.unwrap().is_new);
    assert_eq!(registry.renew(&admin(), id("desk"), "a".into()).await.unwrap(), Duration::from_secs(60));
    assert_eq!(registry.position(), 1);

    registry.push("Desk", instance("a")).await.unwrap();
    assert_eq!(code(registry.renew(&admin(), id("desk"), "a".into()).await), Some(Code::NO_LEASE));
}

#[tokio::test]
async fn a_push_neither_changes_visibility_nor_ends_a_drain() {
    let registry = Fixture::start().await;
    registry.push("Desk", private()).await.unwrap();
    registry.drain(&admin(), id("desk"), "a".into(), true, Precondition::NONE).await.unwrap();
    let public = Registration { visibility: Some(Visibility::Public), ..instance("b") };
    assert_eq!(code(registry.push("Desk", public).await), Some(Code::VISIBILITY_CONFLICT));

    let labels = Labels::from_iter([("zone".into(), "a".into())]);
    registry.push("Desk", Registration { labels, ..instance("a") }).await.unwrap();
    let agent = registry.agent("desk").unwrap();
    assert_eq!(
        (agent.record.visibility, agent.instance("a").unwrap().record.drained),
        (Visibility::Private, true)
    );
}

#[tokio::test]
async fn an_outsider_cannot_tell_a_private_agent_from_a_missing_one() {
    let registry = Fixture::start().await;
    registry.push("Secret", private()).await.unwrap();
    registry.push("Plain", instance("a")).await.unwrap();
    let outsider = caller(Role::Writer, Some("other"));
    for (name, refusal) in
        [("secret", Code::NOT_FOUND), ("missing", Code::NOT_FOUND), ("plain", Code::FORBIDDEN)]
    {
        assert_eq!(
            code(registry.delete(&outsider, id(name), Removal::default()).await),
            Some(refusal),
            "{name}"
        );
    }
    assert_eq!(registry.names(), ["plain", "secret"]);
}

#[tokio::test]
async fn namesakes_from_two_hosts_stay_apart_and_keep_their_names() {
    let registry = Fixture::start().await;
    let first = registry.crawl("Desk", "one.test").await;
    registry.crawl("Desk", "two.test").await;
    let names = registry.names();
    assert!(names.len() == 2 && names[0] == "desk" && names[1].starts_with("desk-"), "{names:?}");

    registry.delete_source(&admin(), first, super::Orphans::Keep, Precondition::NONE).await.unwrap();
    registry.delete(&admin(), id("desk"), Removal::default()).await.unwrap();
    registry.crawl("Desk", "two.test").await;
    assert_eq!(registry.names(), names[1..]);
}

#[tokio::test]
async fn a_crawled_instance_belongs_to_its_source_and_goes_with_it_in_one_commit() {
    let registry = Fixture::start().await;
    let source = registry.crawl("Desk", "one.test").await;
    let crawled = registry.agent("desk").unwrap().instances.newest().unwrap().id().clone();
    assert_eq!(code(registry.push("Desk", instance(&crawled)).await), Some(Code::OWNER_CONFLICT));
    assert_eq!(
        code(registry.deregister(&admin(), id("desk"), crawled, Precondition::NONE).await),
        Some(Code::OWNER_CONFLICT)
    );

    let named = SourceRecord { name: Some("desk".into()), ..self::source("two.test") };
    registry
        .put_source(&admin(), named.clone(), Some(registry.crawled("", "Desk", "two.test")), None)
        .await
        .unwrap();
    let refused = registry
        .delete(&admin(), id("desk"), Removal { sources: vec![source.clone()], ..Removal::default() })
        .await;
    assert_eq!((code(refused), registry.catalog.snapshot().sources.len()), (Some(Code::OWNER_CONFLICT), 2));
    registry
        .delete(&admin(), id("desk"), Removal { sources: vec![source, named.id()], ..Removal::default() })
        .await
        .unwrap();
    assert!(registry.names().is_empty() && registry.catalog.snapshot().sources.is_empty());
}

#[tokio::test]
async fn a_source_whose_card_cannot_be_placed_is_not_added() {
    let registry = Fixture::start().await;
    registry.push("Desk", private()).await.unwrap();
    let public = SourceRecord {
        name: Some("desk".into()),
        visibility: Some(Visibility::Public),
        ..source("one.test")
    };
    let refused =
        registry.put_source(&admin(), public, Some(registry.crawled("", "Desk", "one.test")), None).await;
    assert_eq!((code(refused), registry.position()), (Some(Code::VISIBILITY_CONFLICT), 1));
    assert!(registry.catalog.snapshot().sources.is_empty());
}

#[tokio::test]
async fn a_large_source_is_deleted_in_several_commits_with_other_writes_between_them() {
    let (registry, admin) = (Fixture::start().await, admin());
    let source = source("many.test");
    registry.put_source(&admin, source.clone(), None, None).await.unwrap();
    let names = (0..600).map(|number| format!("agent-{number}"));
    let cards = names.map(|name| (registry.crawled(&name, &name, "many.test"), None));
    assert!(registry.store_crawled(source.id(), cards.collect()).await.unwrap().is_empty());

    let before = registry.position();
    let (deleted, pushed) = tokio::join!(biased; registry.delete_source(&admin, source.id(), super::Orphans::Keep, Precondition::NONE), registry.push("Desk", instance("a")));
    deleted.unwrap();
    assert_eq!(pushed.unwrap().revision.seq - before, 501);
    assert_eq!(registry.catalog.snapshot().agents.crawled_from(&source.id()).count(), 0);
}

#[tokio::test]
async fn a_rule_that_fails_or_panics_leaves_nothing_and_spares_the_others() {
    let registry = Fixture::start().await;
    let marking = |name: &'static str, end: fn() -> Result<(), Problem>| {
        registry.write(None, move |draft| {
            draft.set_record(name, Some(&PrivateName {}));
            end()
        })
    };
    let (fails, panics, works) = tokio::join!(
        marking("fails", || Err(Problem::new(Code::FORBIDDEN, "No."))),
        marking("panics", || panic!("on purpose")),
        marking("works", || Ok(())),
    );
    assert_eq!([code(fails), code(panics), code(works)], [Some(Code::FORBIDDEN), Some(Code::INTERNAL), None]);
    let state = registry.catalog.snapshot();
    let kept = Vec::from_iter(state.records.starting_with::<PrivateName>("").map(|(id, _)| id));
    assert_eq!((kept, registry.position()), (vec!["works"], 1));
}

#[tokio::test]
async fn what_a_running_node_could_not_follow_is_refused_with_the_reason() {
    let registry = Fixture::start().await;
    let mut draft = Draft::new(&registry, Format::V1);
    let refused = draft.attempt(None, |draft| {
        draft.set_record("default/desk", Some(&PrivateName {}));
        Ok(())
    });
    let problem = refused.unwrap_err();
    assert_eq!(problem.code, Code::OLDER_NODE);
    assert!(problem.detail.contains("`private-name`") && problem.detail.contains("60 s"), "{problem}");
    assert!(draft.changes.is_empty() && draft.record::<PrivateName>("default/desk").is_none());
}

#[test]
fn silence_during_an_outage_does_not_count_an_older_node_as_gone() {
    let formats = |stored, common| Formats { stored, common };
    let cluster = cluster::Cluster::default();
    assert_eq!(cluster.learn(formats(Format::V1, Format::V2)), Format::V2);
    assert_eq!(cluster.learn(formats(Format::V1, Format::V1)), Format::V1);
    cluster.lose_contact();
    assert_eq!(cluster.learn(formats(Format::V1, Format::V2)), Format::V1);
    assert_eq!(cluster.learn(formats(Format::V2, Format::V1)), Format::V2);
}

#[tokio::test]
async fn only_what_has_been_empty_for_long_is_reaped_and_a_private_name_stays_private() {
    let registry = Fixture::start().await;
    registry.push("Running", instance("a")).await.unwrap();
    registry.push("Secret", private()).await.unwrap();
    registry.deregister(&admin(), id("secret"), "a".into(), Precondition::NONE).await.unwrap();
    registry.reap(Duration::from_secs(3600)).await.unwrap();
    assert_eq!(registry.names(), ["running", "secret"]);
    registry.reap(Duration::ZERO).await.unwrap();
    assert_eq!(registry.names(), ["running"]);
    registry.crawl("Secret", "one.test").await;
    assert_eq!(registry.agent("secret").unwrap().record.visibility, Visibility::Private);
}

#[tokio::test]
async fn a_namespace_s_admin_manages_only_its_own_tokens() {
    let (registry, own) = (Fixture::start().await, caller(Role::Admin, Some("shop")));
    let grant = |namespace: Option<&str>| Grant { role: Role::Reader, namespace: namespace.map(Into::into) };
    assert_eq!(
        code(registry.create_token(&own, "all".into(), grant(None), None, Precondition::NONE).await),
        Some(Code::FORBIDDEN)
    );
    let (wide, ..) =
        registry.create_token(&admin(), "all".into(), grant(None), None, Precondition::NONE).await.unwrap();
    let (narrow, ..) = registry
        .create_token(&own, "shop".into(), grant(Some("shop")), None, Precondition::NONE)
        .await
        .unwrap();
    assert_eq!(code(registry.revoke_token(&own, wide.id, Precondition::NONE).await), Some(Code::NOT_FOUND));
    registry.revoke_token(&own, narrow.id, Precondition::NONE).await.unwrap();
    assert_eq!(registry.tokens(&admin()).unwrap().len(), 1);
}

#[tokio::test]
async fn a_full_reload_leaves_the_cards_in_the_text_index() {
    let registry = Fixture::start().await;
    registry.push("Desk", instance("a")).await.unwrap();
    let document = || registry.agent("desk").unwrap().newest.document_ids().next().unwrap();
    let indexed_as = document();
    registry.load().await.unwrap();
    assert_eq!(document(), indexed_as);
}

#[tokio::test]
async fn a_reload_drops_the_agents_that_are_gone_and_keeps_one_that_takes_a_free_slot() {
    let registry = Fixture::start().await;
    for name in ["Freed", "Gone", "Kept"] {
        registry.push(name, instance("a")).await.unwrap();
    }
    let delete = |draft: &mut Draft| {
        draft.set_agent(crate::model::Reason::Deleted, &id("freed"), None, None);
        Ok(())
    };
    registry.write(None, delete).await.unwrap();

    let kept = registry.agent("kept").unwrap();
    let card = registry.card("New", "pushed.test").edition;
    let new = Agent::new(id("new"), kept.record.clone(), Default::default(), card);
    let mut reload = registry.catalog.reload();
    reload.add(Arc::new(new));
    reload.add(kept);
    reload.finish();
    assert_eq!(Vec::from_iter(reload.agents().after("").map(|agent| agent.id.name())), ["kept", "new"]);
}

#[tokio::test]
async fn a_search_after_a_whole_reload_finds_every_card() {
    let registry = Fixture::start().await;
    registry.push("Desk", instance("a")).await.unwrap();
    let mut nothing = registry.catalog.reload();
    nothing.finish();
    registry.catalog.replace(Default::default(), nothing);
    registry.load().await.unwrap();

    let found = registry.catalog.search.question("works", None).await.rank(|_| {}).hits;
    let card = registry.catalog.snapshot().agents.get("default/desk").unwrap().newest.clone();
    assert!(found.iter().map(|hit| hit.doc).eq(card.document_ids()), "{found:?}");
}

#[tokio::test]
async fn a_batch_whose_commit_fails_leaves_nothing_in_the_catalog_or_in_search() {
    let registry = Fixture::start().await;
    // The log's next position is taken, so the commit fails after the next state has been prepared.
    let database = format!("sqlite:{}", registry._folder.path().join("callsign.db").display());
    let mut database = <sqlx::AnyConnection as sqlx::Connection>::connect(&database).await.unwrap();
    sqlx::raw_sql("INSERT INTO changes VALUES (1, '')").execute(&mut database).await.unwrap();
    assert_eq!(code(registry.push("Lost", instance("a")).await), Some(Code::UNAVAILABLE));
    sqlx::raw_sql("DELETE FROM changes").execute(&mut database).await.unwrap();
    registry.push("Desk", instance("a")).await.unwrap();

    assert_eq!((registry.names(), registry.position()), (vec!["desk".to_owned()], 1));
    registry.catalog.search.hold_until_indexed();
    assert_eq!(registry.catalog.search.question("works", None).await.rank(|_| {}).hits.len(), 1);
}

#[tokio::test]
async fn a_secret_is_made_once_for_each_name() {
    let registry = Fixture::start().await;
    let secret = async |name| registry.store.secret(name).await.unwrap();
    let first = secret("one").await;
    assert_eq!((first.len(), &first), (32, &secret("one").await));
    assert_ne!(first, secret("other").await);
}
