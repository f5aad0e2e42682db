//! Skills, whether written as objects, strings or a map, and wherever they were put.

use compact_str::{CompactString, format_compact};
use foldhash::HashSet;
use serde_json::Value;
use thin_vec::ThinVec;

use super::capabilities::is_flag;
use super::document::Document;
use super::fields::{Reader, entries, exact, is_blank, items, peek, peek_any, peek_text, truth, words};
use super::modes;
use crate::card::text::parts;
use crate::card::{Code, Refusal, Skill, Texts};

const MAX_SKILLS: usize = 1000;
const FIELDS: &[&str] = &[
    "id",
    "name",
    "description",
    "tags",
    "examples",
    "inputModes",
    "outputModes",
    "security",
    "securityRequirements",
];
const OTHER_LISTS: &[&str] = &["skills", "tools", "actions", "abilities", "functions"];
const METADATA: &[&str] = &[
    "mode",
    "model",
    "protocol",
    "language",
    "format",
    "auth",
    "authentication",
    "transport",
    "version",
    "region",
];

/// A skill's value, and its key where skills are a map.
type StatedSkill<'a> = (Option<&'a str>, &'a Value);

/// The skills, and for each the value that it was read from.
pub fn read<'a>(
    reader: &mut Reader,
    document: &Document<'a>,
) -> Result<(Vec<Skill>, Vec<&'a Value>), Refusal> {
    let entries = locate(reader, document);
    if entries.len() > MAX_SKILLS {
        let message =
            format!("the card has {} skills, and the limit is 1,000; split the agent", entries.len());
        return Err(Refusal::new(Code::TooManySkills, message));
    }
    let (mut skills, values): (Vec<_>, Vec<_>) =
        entries.into_iter().filter_map(|(key, value)| Some((skill(reader, key, value)?, value))).unzip();
    make_ids_unique(reader, &mut skills, &values);
    Ok((exact(skills), values))
}

fn locate<'a>(reader: &mut Reader, document: &Document<'a>) -> Vec<StatedSkill<'a>> {
    let proper = document.field(reader, "skills");
    if let Some(list) = proper.filter(|list| !is_blank(list)) {
        reader.list(list);
        return listed(list);
    }
    if let Some((place, entries)) = elsewhere(document) {
        reader.misplaced(place, "skills");
        return entries;
    }
    match proper {
        Some(_) if reader.waives_descriptive_fields => {}
        Some(list) => {
            reader.warn(Code::NoSkills, list, "no search by skill finds this agent; list what it can do")
        }
        None => reader.missing(document.root, "skills", "list what the agent can do"),
    }
    Vec::new()
}

fn elsewhere<'a>(document: &Document<'a>) -> Option<(&'a Value, Vec<StatedSkill<'a>>)> {
    let capabilities = document.peek("capabilities");
    let holders = capabilities.into_iter().chain(document.layers());
    let lists = holders.flat_map(|holder| OTHER_LISTS.iter().filter_map(move |key| peek(holder, key)));
    let named = lists.filter(|list| list.is_array() || list.is_object()).map(|list| (list, listed(list)));
    // Beside `skills`, the other lists under `capabilities` are about something else, such as regions.
    let has_skills =
        |value: &&Value| peek(value, "skills").is_some_and(|list| !is_blank(list) && truth(list).is_none());
    let abilities = capabilities.filter(|value| !has_skills(value)).map(|value| {
        let mut found = listed(value);
        found.retain(|(key, entry)| match key {
            Some(key) => {
                let is_described = words(entry).is_some_and(|text| text.contains(' ')) && !is_metadata(key);
                !is_flag(key) && (is_described || peek(entry, "description").is_some())
            }
            None => !words(entry).is_some_and(is_flag),
        });
        (value, found)
    });
    // On a tie the later list wins, so the named ones go last.
    abilities
        .into_iter()
        .chain(named)
        .filter(|(_, found)| !found.is_empty())
        .max_by_key(|(_, found)| found.len())
}

fn listed<'a>(list: &'a Value) -> Vec<StatedSkill<'a>> {
    if list.is_object() && peek_text(list, &["id", "name"]).is_none() {
        // A list under a key is a group of skills.
        let members = |(key, value): (&'a str, &'a Value)| match value {
            Value::Array(group) => group.iter().map(|entry| (None, entry)).collect(),
            Value::Bool(false) => Vec::new(),
            _ => vec![(Some(key), value)],
        };
        entries(list)
            .filter(|(key, value)| !(value.is_array() && is_metadata(key)))
            .flat_map(members)
            .collect()
    } else {
        items(list).iter().map(|entry| (None, entry)).collect()
    }
}

fn is_metadata(key: &str) -> bool {
    let is_technical = |part: &CompactString| METADATA.contains(&part.strip_suffix('s').unwrap_or(part));
    is_flag(key) || parts(key).iter().any(is_technical)
}

fn skill(reader: &mut Reader, key: Option<&str>, value: &Value) -> Option<Skill> {
    let key = key.map(str::trim).filter(|key| !key.is_empty());
    if !value.is_object() {
        reader.warn(
            Code::WrongType,
            value,
            "write a skill as an object with `id`, `name`, `description` and `tags`",
        );
        let name = key.or(words(value))?;
        let description = key.and(words(value)).unwrap_or_default().to_owned();
        return Some(Skill { id: name.into(), name: name.into(), description, ..Skill::default() });
    }
    // A tool as OpenAI's API lists it.
    let value = peek(value, "function")
        .filter(|inner| value["type"] == "function" && inner.is_object())
        .unwrap_or(value);
    let id = reader.field_or(value, "id", &["skillId"]).and_then(|id| reader.text(id));
    let name = reader.field_or(value, "name", &["title", "displayName"]).and_then(|name| reader.text(name));
    let description = reader.field_or(value, "description", &["summary"]);
    if id.is_none() {
        reader.missing(value, "id", "give the skill a stable identifier");
    }
    if name.is_none() {
        reader.missing(value, "name", "give the skill a name for people");
    }
    if description.is_none() {
        reader.missing_descriptive(value, "description", "say what the skill does");
    }
    let tags = reader.field_or(value, "tags", &["keywords"]);
    if tags.is_none() {
        reader.missing_descriptive(value, "tags", "list keywords for the skill");
    }
    let label =
        || peek_text(value, &["skill", "capability", "action", "verb", "method", "type", "description"]);
    let id = id.as_deref().or(key).or(name.as_deref()).or_else(label)?;
    let skill = Skill {
        id: id.into(),
        name: name.as_deref().unwrap_or(id).into(),
        description: description.and_then(|text| reader.text(text)).unwrap_or_default().into_owned(),
        tags: tags.map(|tags| Texts::from_iter(reader.texts::<CompactString>(tags))).unwrap_or_default(),
        examples: reader.field(value, "examples").map(|list| examples(reader, list)).unwrap_or_default(),
        input_modes: reader
            .field(value, "inputModes")
            .map(|list| modes::read(reader, list))
            .unwrap_or_default(),
        output_modes: reader
            .field(value, "outputModes")
            .map(|list| modes::read(reader, list))
            .unwrap_or_default(),
        security: ThinVec::new(),
    };
    reader.unknown_fields(value, FIELDS);
    Some(skill)
}

fn examples(reader: &mut Reader, list: &Value) -> ThinVec<String> {
    let listed = reader.list(list);
    let example = |item: &Value| {
        if !item.is_object() && !item.is_array() {
            return reader.text(item).map(Into::into);
        }
        reader.warn(Code::WrongType, item, "write an example as a string");
        let request = peek_any(item, &["input", "prompt", "query", "text", "request", "message"]);
        Some(request.and_then(words).map_or_else(|| item.to_string(), str::to_owned))
    };
    Vec::from_iter(listed.iter().filter_map(example)).into()
}

fn make_ids_unique(reader: &mut Reader, skills: &mut [Skill], values: &[&Value]) {
    let mut taken: HashSet<CompactString> = skills.iter().map(|skill| skill.id.clone()).collect();
    if taken.len() == skills.len() {
        return;
    }
    let mut seen = HashSet::default();
    // One counter for all skills, so that no suffix is tried twice.
    let mut suffix = 1;
    for (skill, value) in skills.iter_mut().zip(values) {
        if seen.insert(skill.id.clone()) {
            continue;
        }
        reader.warn(
            Code::DuplicateSkill,
            value,
            "an earlier skill has this id, so this one got a suffix; make it unique",
        );
        skill.id = loop {
            suffix += 1;
            let id = format_compact!("{}-{suffix}", skill.id);
            if taken.insert(id.clone()) {
                break id;
            }
        };
    }
}
