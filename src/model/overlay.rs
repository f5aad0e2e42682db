//! What an agent's owner says about it in addition to its cards.

use std::collections::HashSet;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::card::{Card, Skill};

const MAX_SKILLS: usize = 200;
/// Every change of an agent logs its overlay, so it has to stay small.
const MAX_BYTES: usize = 64 << 10;
const MAX_WORD_BYTES: usize = 256;

/// Laid over every card of one agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overlay {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<CompactString>,
    /// Each replaces the card's skill with its id, or else is added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<OverlaySkill>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OverlaySkill {
    pub id: CompactString,
    pub name: CompactString,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<CompactString>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub input_modes: Vec<CompactString>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output_modes: Vec<CompactString>,
}

impl Overlay {
    /// The error says what to write instead.
    pub fn check(&self) -> Result<(), String> {
        if self.skills.len() > MAX_SKILLS || serde_json::to_vec(self).is_ok_and(|all| all.len() > MAX_BYTES) {
            return Err(format!("give at most {MAX_SKILLS} skills, and {} KiB in all", MAX_BYTES >> 10));
        }
        let mut words = self.skills.iter().flat_map(OverlaySkill::words).chain(&self.version);
        let is_word = |word: &str| {
            !word.trim().is_empty() && word.len() <= MAX_WORD_BYTES && !word.contains(char::is_control)
        };
        if !words.all(|word| is_word(word)) {
            return Err(format!(
                "write the version, and a skill's id, name, tags and modes, as one line of 1 to {MAX_WORD_BYTES} bytes"
            ));
        }
        let mut ids = HashSet::new();
        match self.skills.iter().find(|skill| !ids.insert(&skill.id)) {
            Some(twin) => Err(format!("list the skill {:?} once", twin.id)),
            None => Ok(()),
        }
    }

    pub fn has_skill(&self, id: &str) -> bool {
        self.skills.iter().any(|skill| skill.id == id)
    }

    /// Whether it replaces any of the claims of `card`.
    pub fn covers(&self, card: &Card) -> bool {
        self.description.as_ref().is_some_and(|own| *own != card.description)
            || card.skills.iter().any(|skill| self.has_skill(&skill.id))
    }

    pub fn apply(&self, card: &mut Card) {
        if let Some(description) = &self.description {
            card.description.clone_from(description);
        }
        if let Some(version) = &self.version {
            card.version.clone_from(version);
        }
        for skill in self.skills.iter().cloned().map(Skill::from) {
            match card.skills.iter_mut().find(|own| own.id == skill.id) {
                // The agent enforces a skill's auth whatever the overlay says.
                Some(own) => *own = Skill { security: std::mem::take(&mut own.security), ..skill },
                None => card.skills.push(skill),
            }
        }
    }
}

impl OverlaySkill {
    fn words(&self) -> impl Iterator<Item = &CompactString> {
        [&self.id, &self.name]
            .into_iter()
            .chain(&self.tags)
            .chain(&self.input_modes)
            .chain(&self.output_modes)
    }
}

impl From<OverlaySkill> for Skill {
    fn from(skill: OverlaySkill) -> Self {
        let OverlaySkill { id, name, description, tags, examples, input_modes, output_modes } = skill;
        Self {
            id,
            name,
            description,
            tags: tags.iter().collect(),
            examples: examples.into(),
            input_modes: input_modes.into(),
            output_modes: output_modes.into(),
            security: Default::default(),
        }
    }
}

impl From<Skill> for OverlaySkill {
    fn from(skill: Skill) -> Self {
        let Skill { id, name, description, tags, examples, input_modes, output_modes, security: _ } = skill;
        Self {
            id,
            name,
            description,
            tags: tags.to_vec(),
            examples: examples.into(),
            input_modes: input_modes.to_vec(),
            output_modes: output_modes.to_vec(),
        }
    }
}
