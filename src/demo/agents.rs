//! The demo's cast: each agent's card, dialect, credentials and work.

use std::time::Duration;

use super::skills;

const UP_SECONDS: u64 = 20;
const DOWN_SECONDS: u64 = 10;

pub struct Agent {
    pub name: &'static str,
    /// The card, with `{base}` where the agent's address belongs.
    pub card: &'static str,
    pub generation: Generation,
    /// HTTP+JSON rather than JSON-RPC.
    pub rest: bool,
    /// The header, and its value, that a call must carry.
    pub credential: Option<(&'static str, &'static str)>,
    pub flaky: bool,
    pub work: fn(&str) -> String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    V0_2,
    V0_3,
    V1_0,
}

pub static AGENTS: [Agent; 6] = [
    Agent::new("Translator", include_str!("cards/translator.json"), Generation::V1_0, skills::translate),
    Agent {
        credential: Some(("X-API-Key", "demo-key")),
        ..Agent::new("Order Desk", include_str!("cards/order-desk.json"), Generation::V0_3, skills::order)
    },
    Agent::new(
        "Unit Converter",
        include_str!("cards/unit-converter.json"),
        Generation::V0_2,
        skills::convert,
    ),
    Agent {
        rest: true,
        credential: Some(("Authorization", "Bearer demo-token")),
        ..Agent::new("Summariser", include_str!("cards/summariser.json"), Generation::V1_0, skills::summarise)
    },
    Agent::new("快递运费助手", include_str!("cards/shipping.json"), Generation::V0_3, skills::shipping),
    Agent {
        rest: true,
        flaky: true,
        ..Agent::new(
            "Business Calendar",
            include_str!("cards/calendar.json"),
            Generation::V0_3,
            skills::calendar,
        )
    },
];

impl Agent {
    const fn new(
        name: &'static str,
        card: &'static str,
        generation: Generation,
        work: fn(&str) -> String,
    ) -> Self {
        Self { name, card, generation, rest: false, credential: None, flaky: false, work }
    }

    pub fn card_path(&self) -> &'static str {
        match self.generation {
            Generation::V0_2 => "/.well-known/agent.json",
            Generation::V0_3 | Generation::V1_0 => "/.well-known/agent-card.json",
        }
    }

    pub fn is_down(&self, since_start: Duration) -> bool {
        self.flaky && since_start.as_secs() % (UP_SECONDS + DOWN_SECONDS) >= UP_SECONDS
    }

    pub fn hint(&self) -> Option<String> {
        let name = self.name;
        match self.credential {
            Some((header, value)) => Some(format!("{name} wants the header \"{header}: {value}\".")),
            None => self.flaky.then(|| {
                format!("{name} is up for {UP_SECONDS} s, then down for {DOWN_SECONDS} s, in turn.")
            }),
        }
    }
}
