//! The demo agents' work: a message's text in, an answer out.

use std::cmp::Reverse;

use chrono::{Datelike, NaiveDate, Weekday};
use indexmap::IndexMap;

const LANGUAGES: [&str; 4] = ["English", "French", "German", "Spanish"];
const PHRASES: [[&str; 4]; 7] = [
    ["good morning", "bonjour", "guten Morgen", "buenos días"],
    ["hello", "salut", "hallo", "hola"],
    ["goodbye", "au revoir", "auf Wiedersehen", "adiós"],
    ["thank you", "merci", "danke", "gracias"],
    ["how can I help", "comment puis-je vous aider", "wie kann ich helfen", "cómo puedo ayudar"],
    [
        "your order has shipped",
        "votre commande a été expédiée",
        "Ihre Bestellung wurde versandt",
        "su pedido ha sido enviado",
    ],
    ["please", "s'il vous plaît", "bitte", "por favor"],
];

pub fn translate(text: &str) -> String {
    let text = text.to_lowercase();
    let place = |words: &str| text.rfind(&words.to_lowercase());
    let known = PHRASES.iter().find_map(|row| Some((row, row.iter().position(|p| place(p).is_some())?)));
    // In "from German into French", the target is named last.
    let target = (0..LANGUAGES.len()).filter_map(|n| Some((place(LANGUAGES[n])?, n))).max();
    match (known, target) {
        (Some((row, _)), Some((_, target))) => row[target].into(),
        (Some((row, source)), None) => format!("\"{}\" is {}.", row[source], LANGUAGES[source]),
        (None, _) => format!("My phrase book has only: {}.", PHRASES.map(|row| row[0]).join(", ")),
    }
}

/// Number, contents, status, and days since delivery.
const ORDERS: [(&str, &str, &str, Option<u32>); 4] = [
    ("1001", "a desk lamp", "is out for delivery", None),
    ("1002", "two monitor arms", "is being packed", None),
    ("1003", "a keyboard", "was delivered", Some(12)),
    ("1004", "an office chair", "was delivered", Some(45)),
];
const RETURN_DAYS: u32 = 30;

pub fn order(text: &str) -> String {
    let named = |number| text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits == number);
    let Some((number, contents, status, age)) = ORDERS.into_iter().find(|order| named(order.0)) else {
        return format!("Name one of these orders: {}.", ORDERS.map(|order| order.0).join(", "));
    };
    let text = text.to_lowercase();
    match age {
        _ if !text.contains("return") && !text.contains("refund") => {
            format!("Order {number}, {contents}, {status}.")
        }
        None => format!("Order {number} can be returned once it has arrived."),
        Some(age) if age < RETURN_DAYS => {
            format!("Order {number} can be returned for {} more days.", RETURN_DAYS - age)
        }
        Some(_) => format!("Order {number} is past the {RETURN_DAYS} days for returns."),
    }
}

/// Spellings, what the unit measures, and the scale and offset to that measure's metric base.
const UNITS: [(&[&str], &str, f64, f64); 12] = [
    (&["km", "kilometres", "kilometers"], "length", 1000.0, 0.0),
    (&["m", "metres", "meters"], "length", 1.0, 0.0),
    (&["cm"], "length", 0.01, 0.0),
    (&["miles", "mile", "mi"], "length", 1609.344, 0.0),
    (&["feet", "foot", "ft"], "length", 0.3048, 0.0),
    (&["inches", "inch"], "length", 0.0254, 0.0),
    (&["kg", "kilograms"], "weight", 1.0, 0.0),
    (&["g", "grams"], "weight", 0.001, 0.0),
    (&["lb", "pounds"], "weight", 0.453_592_37, 0.0),
    (&["oz", "ounces"], "weight", 0.028_349_523_125, 0.0),
    (&["°C", "celsius", "c"], "temperature", 1.0, 0.0),
    (&["°F", "fahrenheit", "f"], "temperature", 5.0 / 9.0, -160.0 / 9.0),
];

pub fn convert(text: &str) -> String {
    let text = text.to_lowercase();
    let mut units = words(&text).filter_map(|word| UNITS.iter().find(|unit| unit.0.contains(&word)));
    match (number(&text), units.next(), units.next()) {
        (Some(amount), Some(from), Some(to)) if from.1 == to.1 => {
            format!("{amount} {} is {:.2} {}.", from.0[0], (amount * from.2 + from.3 - to.3) / to.2, to.0[0])
        }
        _ => "Give an amount and two units of one kind, as in \"42 km to miles\".".into(),
    }
}

pub fn summarise(text: &str) -> String {
    let (command, text) =
        text.split_once(':').filter(|(command, _)| !command.contains(' ')).unwrap_or(("", text));
    let mut counts = IndexMap::<_, usize>::new();
    // Short words are mostly grammar.
    for word in words(text).filter(|word| word.len() > 3) {
        *counts.entry(word.to_lowercase()).or_default() += 1;
    }
    if command.eq_ignore_ascii_case("keywords") {
        counts.sort_by_key(|_, count| Reverse(*count));
        return counts.into_keys().take(3).collect::<Vec<_>>().join(", ");
    }
    let weight =
        |sentence: &&str| words(sentence).filter_map(|word| counts.get(&word.to_lowercase())).sum::<usize>();
    text.split_inclusive(['.', '?', '!'])
        .max_by_key(weight)
        .unwrap_or("Send a text to summarise.")
        .trim()
        .into()
}

/// City, yuan for the first kilogram and for each further one, and days on the way.
const RATES: [(&str, f64, f64, u32); 5] = [
    ("北京", 18.0, 5.0, 2),
    ("杭州", 12.0, 2.0, 1),
    ("广州", 18.0, 6.0, 2),
    ("深圳", 18.0, 6.0, 2),
    ("成都", 20.0, 8.0, 3),
];

pub fn shipping(text: &str) -> String {
    match (number(text).filter(|weight| *weight > 0.0), RATES.iter().find(|rate| text.contains(rate.0))) {
        (Some(weight), Some((city, first, further, days))) => {
            format!(
                "{weight}公斤寄往{city}：运费{}元，约{days}天送达。",
                first + (weight.ceil() - 1.0) * further
            )
        }
        _ => format!("请告诉我重量（公斤）和目的城市：{}。", RATES.map(|rate| rate.0).join("、")),
    }
}

pub fn calendar(text: &str) -> String {
    let candidates = text.split(|c: char| !c.is_ascii_digit() && c != '-');
    let mut dates = candidates.filter_map(|date| date.parse::<NaiveDate>().ok());
    match (dates.next(), dates.next()) {
        (Some(one), Some(other)) => {
            let (from, to) = (one.min(other), one.max(other));
            let days = from.iter_days().take_while(|day| *day <= to);
            let working = days.filter(|day| day.weekday().number_from_monday() <= 5).count();
            format!("Working days from {from} to {to}: {working}.")
        }
        (Some(date), None) => format!("{date} is a {}.", date.format("%A")),
        _ => "Give one or two dates, written like 2027-03-01.".into(),
    }
}

/// Name, seats, and the day on which it is taken.
const ROOMS: [(&str, f64, Weekday); 3] =
    [("Alder", 4.0, Weekday::Mon), ("Birch", 8.0, Weekday::Wed), ("Cedar", 20.0, Weekday::Fri)];

pub fn room_question(text: &str) -> Option<&'static str> {
    match (number(text), weekday(text)) {
        (None, _) => Some("For how many people?"),
        (_, None) => Some("On which day of the week?"),
        _ => None,
    }
}

pub fn room(text: &str) -> String {
    let wanted = number(text).zip(weekday(text));
    match wanted.and_then(|(people, day)| ROOMS.iter().find(|room| room.1 >= people && room.2 != day)) {
        Some((name, seats, _)) => format!("{name} seats {seats}, and is free that day."),
        None => "No room of that size is free that day.".into(),
    }
}

fn weekday(text: &str) -> Option<Weekday> {
    words(text).find_map(|word| word.parse().ok())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty())
}

fn number(text: &str) -> Option<f64> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.' && c != '-').find_map(|digits| digits.parse().ok())
}
