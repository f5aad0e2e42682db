//! The demo's cast: each agent's card, dialect, credentials and work.

use std::time::Duration;

use super::skills;
use crate::protocol::a2a::{self, Dialect};

const UP_SECONDS: u64 = 20;
const DOWN_SECONDS: u64 = 10;

pub struct Agent {
    pub name: &'static str,
    /// The card, with `{base}` where the agent's address belongs.
    pub card: &'static str,
    pub card_path: &'static str,
    pub dialect: Dialect,
    /// The header, and its value, that a call must carry.
    pub credential: Option<(&'static str, &'static str)>,
    pub flaky: bool,
    pub replicas: usize,
    /// For an agent that opens tasks: what it still has to ask, given all that was said in one.
    pub question: Option<fn(&str) -> Option<&'static str>>,
    pub work: fn(&str) -> String,
}

pub static AGENTS: [Agent; 7] = [
    Agent::new("Translator", include_str!("cards/translator.json"), Dialect::Rpc1, skills::translate),
    Agent {
        credential: Some(("X-API-Key", "demo-key")),
        ..Agent::new("Order Desk", include_str!("cards/order-desk.json"), Dialect::Rpc03, skills::order)
    },
    Agent {
        card_path: a2a::OLD_CARD_PATH,
        ..Agent::new(
            "Unit Converter",
            include_str!("cards/unit-converter.json"),
            Dialect::Rpc03,
            skills::convert,
        )
    },
    Agent {
        credential: Some(("Authorization", "Bearer demo-token")),
        ..Agent::new("Summariser", include_str!("cards/summariser.json"), Dialect::Rest1, skills::summarise)
    },
    Agent::new("快递运费助手", include_str!("cards/shipping.json"), Dialect::Rpc03, skills::shipping),
    Agent {
        flaky: true,
        ..Agent::new(
            "Business Calendar",
            include_str!("cards/calendar.json"),
            Dialect::Rest03,
            skills::calendar,
        )
    },
    Agent {
        replicas: 2,
        question: Some(skills::room_question),
        ..Agent::new("Room Finder", include_str!("cards/room-finder.json"), Dialect::Rpc1, skills::room)
    },
];

impl Agent {
    const fn new(name: &'static str, card: &'static str, dialect: Dialect, work: fn(&str) -> String) -> Self {
        Self {
            name,
            card,
            card_path: a2a::CARD_PATH,
            dialect,
            credential: None,
            flaky: false,
            replicas: 1,
            question: None,
            work,
        }
    }

    pub fn is_down(&self, since_start: Duration) -> bool {
        self.flaky && since_start.as_secs() % (UP_SECONDS + DOWN_SECONDS) >= UP_SECONDS
    }

    pub fn hint(&self) -> Option<String> {
        let name = self.name;
        match self.credential {
            Some((header, value)) => Some(format!("{name} wants the header \"{header}: {value}\".")),
            None if self.replicas > 1 => {
                Some(format!("{name} has {} replicas, and asks questions back.", self.replicas))
            }
            None => self.flaky.then(|| {
                format!("{name} is up for {UP_SECONDS} s, then down for {DOWN_SECONDS} s, in turn.")
            }),
        }
    }
}
