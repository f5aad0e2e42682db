//! The texts that a model reads of a card. Stored vectors are keyed by them.

use super::words::{exact_key, spaced};
use crate::card::{Card, Skill};
use crate::model::all_offers;

/// More than a small model reads, and within what most endpoints accept.
const LONGEST_PASSAGE: usize = 1000;
/// More than fit into a passage.
const MOST_OFFERS: usize = 100;

/// The whole card's passage, then each skill's.
pub fn of_card(card: &Card) -> Vec<String> {
    [whole(card)].into_iter().chain(card.skills.iter().map(of_skill)).collect()
}

/// Skills appear by name only: their descriptions would push the later ones past what the model reads.
pub fn whole(card: &Card) -> String {
    let mut text = format!("{}: {}", spaced(&card.name), card.description);
    let own_name = exact_key(&card.name);
    for skill in card.skills.iter().filter(|skill| exact_key(title(skill)) != own_name) {
        text.extend([" ", &spaced(title(skill)), "."]);
    }
    // An MCP server's resources and prompts have no passages of their own, and take the room that is left.
    for offer in all_offers(card).take(MOST_OFFERS) {
        text.extend([" ", &spaced(offer.name), ": ", clip(offer.description)]);
    }
    clip(&text).to_owned()
}

fn of_skill(skill: &Skill) -> String {
    let (tags, examples) = (skill.tags.to_vec().join(", "), skill.examples.join(" "));
    let text = format!("{}: {} {tags} {examples}", spaced(title(skill)), skill.description);
    clip(&text).to_owned()
}

fn title(skill: &Skill) -> &str {
    if skill.name.is_empty() { &skill.id } else { &skill.name }
}

/// The part of a text that a model is given.
pub fn clip(text: &str) -> &str {
    let text = text.trim();
    text.char_indices().nth(LONGEST_PASSAGE).map_or(text, |(end, _)| &text[..end])
}
