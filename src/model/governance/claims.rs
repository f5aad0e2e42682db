//! The part of a card that a review covers: what the agent says that it is, and can do.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::card::{Card, Skill};
use crate::model::{Edition, Overlay, OverlaySkill, retain_input_schemas, sha256};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    pub name: CompactString,
    pub description: String,
    pub skills: Vec<OverlaySkill>,
}

impl Claims {
    /// What `edition` claims as it was read, with `overlay` laid over it.
    pub fn of(edition: &Edition, overlay: Option<&Overlay>) -> Self {
        let mut card = Card::clone(&edition.original().card);
        overlay.iter().for_each(|overlay| overlay.apply(&mut card));
        Self::in_card(card)
    }

    pub fn in_card(card: Card) -> Self {
        Self {
            name: card.name,
            description: card.description,
            skills: card.skills.into_iter().map(Into::into).collect(),
        }
    }

    /// The order of the skills does not count.
    pub fn digest(&self) -> String {
        let mut skills = Vec::from_iter(&self.skills);
        skills.sort_by_key(|skill| &skill.id);
        sha256(serde_json::to_vec(&(&self.name, &self.description, skills)).expect("claims are plain data"))
    }

    /// A card that holds nothing else, for a diff.
    pub fn to_card(&self) -> Card {
        let Self { name, description, skills } = self.clone();
        Card { name, description, skills: skills.into_iter().map(Into::into).collect(), ..Card::default() }
    }

    /// Puts these claims in the place of the card's own, less the skills that the card has dropped.
    pub fn replace_in(&self, card: &mut Card) {
        let kept = self.skills.iter().filter_map(|approved| {
            let own = card.skills.iter().find(|own| own.id == approved.id)?;
            Some(Skill { security: own.security.clone(), ..approved.clone().into() })
        });
        card.skills = kept.collect();
        card.name.clone_from(&self.name);
        card.description.clone_from(&self.description);
        retain_input_schemas(card);
    }
}

impl Edition {
    /// What its agent wants it to claim, whether or not that is what is served.
    pub fn claims(&self) -> Claims {
        Claims::of(self, self.amendments().and_then(|by| by.overlay.as_deref()))
    }

    /// The digest of [`Self::claims`].
    pub fn claims_digest(&self) -> &str {
        self.claims_digest.get_or_init(|| self.claims().digest().into())
    }

    /// Whether it serves approved claims in the place of its own.
    pub fn is_held(&self) -> bool {
        self.amendments().is_some_and(|by| by.substitute.is_some())
    }
}
