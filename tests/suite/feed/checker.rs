//! The feed's promises, as a check of what one reader saw.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// What a listing or a feed says of each agent, by id.
pub type View = BTreeMap<String, Value>;

#[derive(Debug, PartialEq)]
pub enum Broken {
    Repeat,
    Order,
    Gap,
    /// A `remove` of an agent that the reader does not have.
    StrayRemove,
    /// The listing and the events do not give the final listing.
    State,
}

pub fn position(revision: &Value) -> u64 {
    revision.as_str().unwrap().rsplit('-').next().unwrap().parse().unwrap()
}

fn view(listing: &Value) -> View {
    let items = listing["items"].as_array().unwrap();
    items.iter().map(|item| (item["id"].as_str().unwrap().into(), item.clone())).collect()
}

/// `due` are positions at which the reader has to have been told something, if they come after its listing.
pub fn check(first: &Value, events: &[Value], last: &Value, due: &[u64]) -> Result<(), Broken> {
    let start = position(&first["revision"]);
    let seen: Vec<u64> =
        [start].into_iter().chain(events.iter().map(|event| position(&event["revision"]))).collect();
    if let Some(at) = (1..seen.len()).find(|&at| seen[at] <= seen[at - 1]) {
        return Err(if seen[..at].contains(&seen[at]) { Broken::Repeat } else { Broken::Order });
    }
    if due.iter().any(|due| *due > start && seen.binary_search(due).is_err()) {
        return Err(Broken::Gap);
    }
    let mut state = view(first);
    for event in events {
        let agent = event["agent"].as_str().unwrap();
        if event["type"] == "upsert" {
            state.insert(agent.into(), event["item"].clone());
        } else if state.remove(agent).is_none() {
            return Err(Broken::StrayRemove);
        }
    }
    if state == view(last) { Ok(()) } else { Err(Broken::State) }
}

/// Breaks a sound history in each way, and expects the check to tell.
pub fn assert_notices_damage(first: &Value, events: &[Value], last: &Value, due: &[u64]) {
    let damaged = |damage: &dyn Fn(&mut Vec<Value>)| {
        let mut events = events.to_vec();
        damage(&mut events);
        check(first, &events, last, due)
    };
    let middle = events.len() / 2;
    let upsert = events.iter().rposition(|event| event["type"] == "upsert").unwrap();
    let remove = events.iter().position(|event| event["type"] == "remove").unwrap();
    assert_eq!(damaged(&|_| {}), Ok(()));
    assert_eq!(damaged(&|events| events.insert(middle, events[middle - 3].clone())), Err(Broken::Repeat));
    assert_eq!(damaged(&|events| events.swap(middle, middle + 1)), Err(Broken::Order));
    assert_eq!(damaged(&|events| _ = events.remove(middle)), Err(Broken::Gap));
    assert_eq!(damaged(&|events| events[remove]["agent"] = json!("no/body")), Err(Broken::StrayRemove));
    assert_eq!(damaged(&|events| events[upsert]["item"]["version"] = json!("stale")), Err(Broken::State));
}
