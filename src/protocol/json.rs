//! JSON that is read in one pass and only as deep as A2A's own structure goes. All below that stays text, so
//! it costs little and comes out as it went in, numbers of any size included.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// The members whose values [`Node::parse`] takes apart.
const STRUCTURE: [Key; 17] = [
    Key::of("params"),
    Key::of("result"),
    Key::of("configuration"),
    Key::of("request"),
    Key::of("message"),
    Key::of("msg"),
    Key::of("task"),
    Key::of("tasks"),
    Key::of("status"),
    Key::of("statusUpdate"),
    Key::of("artifactUpdate"),
    Key::of("artifact"),
    Key::of("artifacts"),
    Key::of("history"),
    Key::of("parts"),
    Key::of("content"),
    Key::of("file"),
];

/// One valid JSON value, as text.
#[derive(Clone, Debug, PartialEq)]
pub struct Json(String);

impl Json {
    pub fn string(text: &str) -> Self {
        Self(quoted(text))
    }

    /// The value that `write` gives the members of.
    pub(super) fn object(write: impl FnOnce(&mut ObjectWriter)) -> Self {
        let mut out = Vec::new();
        write_object(&mut out, write);
        Self::written(&out)
    }

    pub(super) fn array<'a>(items: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut out = Vec::new();
        write_array(&mut out, items, |out, item| out.extend_from_slice(item.0.as_bytes()));
        Self::written(&out)
    }

    fn written(json: &[u8]) -> Self {
        Self(String::from_utf8_lossy(json).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The text that it holds, if it is a string.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        unquoted(&self.0)
    }

    /// Joins two strings.
    pub(super) fn append_string(&mut self, more: &Self) {
        self.0.pop();
        self.0.push_str(&more.0[1..]);
    }

    /// For looking into. An integer beyond 64 bits is rounded.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    pub fn is_object(&self) -> bool {
        self.0.starts_with('{')
    }

    pub(super) fn members(&self) -> Option<Object<'_>> {
        Node::parse(self.0.as_bytes()).ok()?.into_object()
    }

    pub(super) fn items(&self) -> Option<Vec<Self>> {
        let items: Vec<&RawValue> = serde_json::from_str(&self.0).ok()?;
        Some(items.iter().map(|item| Self(item.get().into())).collect())
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        Self(value.to_string())
    }
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

fn unquoted(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str(json).ok().map(Cow::Owned) } else { Some(inner.into()) }
}

/// A hash of a member's name that ignores case and underscores. ProtoJSON allows `task_id` for `taskId`,
/// and Go's decoder takes any case, so every such spelling has to count as the same member.
#[derive(Clone, Copy, PartialEq)]
struct Key(u64);

impl Key {
    #[inline(always)]
    const fn of(name: &str) -> Self {
        let (bytes, mut hash, mut at) = (name.as_bytes(), 0xcbf2_9ce4_8422_2325_u64, 0);
        while at < bytes.len() {
            if bytes[at] != b'_' {
                hash = (hash ^ bytes[at].to_ascii_lowercase() as u64).wrapping_mul(0x100_0000_01b3);
            }
            at += 1;
        }
        Self(hash)
    }

    fn of_received(name: &str) -> Self {
        // The long s and the Kelvin sign are cases of ASCII letters.
        if name.is_ascii() { Self::of(name) } else { Self::of(&name.to_lowercase().to_uppercase()) }
    }
}

pub enum Node<'a> {
    Raw(Cow<'a, str>),
    Object(Object<'a>),
    Array(Vec<Node<'a>>),
}

#[derive(Default)]
pub struct Object<'a>(Vec<(Key, Cow<'a, str>, Node<'a>)>);

impl<'a> Node<'a> {
    pub fn parse(bytes: &'a [u8]) -> serde_json::Result<Self> {
        let text = std::str::from_utf8(bytes).map_err(de::Error::custom)?;
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Raw(json) if json == "null")
    }

    pub fn is_string(&self) -> bool {
        matches!(self, Self::Raw(json) if json.starts_with('"'))
    }

    /// A string's text, or a number or a boolean as it is written.
    pub fn scalar(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Raw(json) if json.starts_with('"') => unquoted(json),
            Self::Raw(json) if !json.starts_with(['{', '[', 'n']) => Some(Cow::Borrowed(json)),
            _ => None,
        }
    }

    pub fn into_object(self) -> Option<Object<'a>> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }

    /// An array's items. Any other value counts as an array of one.
    pub fn into_items(self) -> Vec<Self> {
        if let Self::Array(items) = self { items } else { vec![self] }
    }

    pub fn into_json(self) -> Json {
        match self {
            Self::Raw(json) => Json(json.into()),
            Self::Array(items) => Json::array(&Vec::from_iter(items.into_iter().map(Self::into_json))),
            Self::Object(object) => Json::object(|out| out.members(&object.into_members())),
        }
    }
}

impl<'a> Object<'a> {
    /// The parameters of a URL's query, as strings.
    pub fn from_query(query: &'a str) -> Self {
        let pairs = url::form_urlencoded::parse(query.as_bytes());
        Self(
            pairs
                .map(|(name, value)| (Key::of_received(&name), name, Node::Raw(quoted(&value).into())))
                .collect(),
        )
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&Node<'a>> {
        let wanted = Key::of(name);
        self.0.iter().find(|(key, _, value)| *key == wanted && !value.is_null()).map(|member| &member.2)
    }

    #[inline]
    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Removes a member in all its spellings, and gives its value unless that is null.
    #[inline]
    pub fn take(&mut self, name: &str) -> Option<Node<'a>> {
        self.remove(Key::of(name)).filter(|value| !value.is_null())
    }

    /// Like [`Self::take`], for a member whose null means something.
    pub fn take_nullable(&mut self, name: &str) -> Option<Node<'a>> {
        self.remove(Key::of(name))
    }

    fn remove(&mut self, key: Key) -> Option<Node<'a>> {
        let removed = self.0.extract_if(.., |member| member.0 == key).map(|member| member.2);
        removed.reduce(|first, next| if first.is_null() { next } else { first })
    }

    /// An empty text counts as none, as it does in protobuf.
    #[inline]
    pub fn take_text(&mut self, name: &str) -> Option<String> {
        self.take(name)?.scalar().filter(|text| !text.is_empty()).map(Cow::into_owned)
    }

    #[inline]
    pub fn take_flag(&mut self, name: &str) -> Option<bool> {
        self.take(name)?.scalar().map(|word| word.eq_ignore_ascii_case("true"))
    }

    #[inline]
    pub fn take_json(&mut self, name: &str) -> Option<Json> {
        self.take(name).map(Node::into_json)
    }

    #[inline]
    pub fn take_object(&mut self, name: &str) -> Option<Self> {
        self.take(name)?.into_object()
    }

    #[inline]
    pub fn take_items(&mut self, name: &str) -> Vec<Node<'a>> {
        self.take(name).map(Node::into_items).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_members(self) -> Vec<(String, Json)> {
        self.0.into_iter().map(|(_, name, value)| (name.into_owned(), value.into_json())).collect()
    }
}

impl<'de> Deserialize<'de> for Node<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

/// serde borrows a `Cow` only as a field.
#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node<'de>, A::Error> {
        let mut members = Vec::with_capacity(6);
        while let Some(Name(name)) = map.next_key()? {
            let key = Key::of_received(&name);
            let value = match STRUCTURE.contains(&key) {
                true => map.next_value()?,
                false => Node::Raw(map.next_value::<&RawValue>()?.get().into()),
            };
            members.push((key, name, value));
        }
        Ok(Node::Object(Object(members)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node<'de>, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::Array)
    }

    fn visit_str<E>(self, text: &str) -> Result<Node<'de>, E> {
        Ok(Node::Raw(quoted(text).into()))
    }

    fn visit_unit<E>(self) -> Result<Node<'de>, E> {
        Ok(Node::Raw("null".into()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node<'de>, E> {
        Ok(Node::Raw(value.to_string().into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node<'de>, E> {
        Ok(Node::Raw(value.to_string().into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node<'de>, E> {
        Ok(Node::Raw(value.to_string().into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node<'de>, E> {
        Ok(Node::Raw(Value::from(value).to_string().into()))
    }
}

pub fn write_object(out: &mut Vec<u8>, write: impl FnOnce(&mut ObjectWriter)) {
    out.push(b'{');
    write(&mut ObjectWriter { out, is_empty: true });
    out.push(b'}');
}

pub fn write_array<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for (at, item) in items.into_iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}

/// Writes an object's members. A `'static` name is one of the protocol's, and needs no escaping.
pub struct ObjectWriter<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

impl ObjectWriter<'_> {
    fn separate(&mut self) {
        if !std::mem::take(&mut self.is_empty) {
            self.out.push(b',');
        }
    }

    /// Writes a name, and gives the place for its value.
    pub fn name(&mut self, name: &'static str) -> &mut Vec<u8> {
        self.separate();
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }

    pub fn value(&mut self, name: &'static str, value: &(impl serde::Serialize + ?Sized)) {
        // Strings, numbers and lists of them always serialise, and a vector takes any write.
        let _ = serde_json::to_writer(self.name(name), value);
    }

    pub fn optional(&mut self, name: &'static str, value: &Option<impl serde::Serialize>) {
        if let Some(value) = value {
            self.value(name, value);
        }
    }

    pub fn json<'j>(&mut self, name: &'static str, value: impl Into<Option<&'j Json>>) {
        if let Some(value) = value.into() {
            self.name(name).extend_from_slice(value.0.as_bytes());
        }
    }

    pub fn object(&mut self, name: &'static str, write: impl FnOnce(&mut ObjectWriter)) {
        write_object(self.name(name), write);
    }

    pub fn objects<T>(&mut self, name: &'static str, items: &[T], write: impl Fn(&mut ObjectWriter, &T)) {
        write_array(self.name(name), items, |out, item| write_object(out, |object| write(object, item)));
    }

    pub fn members(&mut self, members: &[(String, Json)]) {
        for (name, value) in members {
            self.separate();
            let _ = serde_json::to_writer(&mut *self.out, name);
            self.out.push(b':');
            self.out.extend_from_slice(value.0.as_bytes());
        }
    }
}
