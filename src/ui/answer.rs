//! An agent's events as plain text, for "Try it".

use futures_util::{Stream, StreamExt, future};
use indexmap::IndexMap;
use serde::Serialize;

use crate::protocol::a2a::{self, Artifact, Content, Event, Message, Part, Status};

/// An answer is cut off once it has brought this many bytes.
const MOST_BYTES: usize = 1 << 20;

/// What one event changes in the answer.
#[derive(Default, Serialize)]
pub struct Update {
    pieces: Vec<Piece>,
    /// The task's state, as in `input-required`.
    state: Option<&'static str>,
    /// The task that the next message continues. It is empty once the task no longer waits for one.
    task: Option<String>,
    context: Option<String>,
    error: Option<String>,
}

/// Text for one paragraph of the answer: a message, or an artifact.
#[derive(Serialize)]
struct Piece {
    key: String,
    text: String,
    /// Whether it follows the paragraph's text, or else replaces that.
    append: bool,
}

/// All updates so far.
#[derive(Default)]
pub struct Answer {
    pub paragraphs: IndexMap<String, String>,
    pub state: &'static str,
    pub task: String,
    pub context: String,
    pub error: Option<String>,
}

impl Answer {
    pub fn apply(&mut self, Update { pieces, state, task, context, error }: Update) {
        for Piece { key, text, append } in pieces {
            // Many agents repeat what they have streamed, as a whole artifact or in their last status.
            if !append && self.paragraphs.last().is_some_and(|(_, last)| *last == text) {
                continue;
            }
            let paragraph = self.paragraphs.entry(key).or_default();
            if !append {
                paragraph.clear();
            }
            paragraph.push_str(&text);
        }
        self.state = state.unwrap_or(self.state);
        task.into_iter().for_each(|task| self.task = task);
        context.into_iter().for_each(|context| self.context = context);
        self.error = error;
    }
}

impl Update {
    pub fn failure(cause: &str) -> Self {
        Self { error: Some(super::text::clip(cause, 2000).into()), ..Self::default() }
    }

    /// Ends `updates` with a failure where they grow past [`MOST_BYTES`].
    pub fn bounded(updates: impl Stream<Item = Self>) -> impl Stream<Item = Self> {
        updates.scan(0, |bytes, update| {
            let has_room = *bytes <= MOST_BYTES;
            *bytes += update.pieces.iter().map(|piece| piece.key.len() + piece.text.len()).sum::<usize>();
            let cut =
                || Self::failure("The answer is too long for this page. Call the agent from a program.");
            future::ready(has_room.then(|| if *bytes > MOST_BYTES { cut() } else { update }))
        })
    }

    fn of_status(task: String, context: Option<String>, status: &Status) -> Self {
        Self {
            pieces: status.message.iter().filter_map(|message| Piece::of_message(message)).collect(),
            state: Some(status.state.as_str()),
            task: Some(if status.state.is_interrupted() { task } else { String::new() }),
            context,
            error: None,
        }
    }
}

impl From<Result<Event, a2a::Error>> for Update {
    fn from(event: Result<Event, a2a::Error>) -> Self {
        match event {
            Err(error) => Self::failure(&error.message),
            Ok(Event::Message(message)) => Self {
                pieces: Vec::from_iter(Piece::of_message(&message)),
                context: message.context_id,
                ..Self::default()
            },
            Ok(Event::Status(update)) => Self::of_status(update.task_id, update.context_id, &update.status),
            Ok(Event::Artifact(update)) => {
                Self { pieces: vec![Piece::of_artifact(&update.artifact, update.append)], ..Self::default() }
            }
            Ok(Event::Task(task)) => {
                let mut update = Self::of_status(task.id, task.context_id, &task.status);
                update.pieces.extend(task.artifacts.iter().map(|it| Piece::of_artifact(it, false)));
                update
            }
        }
    }
}

impl Piece {
    /// `None` for the visitor's own message, which some agents send back as a status.
    fn of_message(message: &Message) -> Option<Self> {
        let key = format!("message {}", message.id.as_deref().unwrap_or_default());
        (message.role != Some(a2a::Role::User)).then(|| Self {
            key,
            text: text(&message.parts),
            append: false,
        })
    }

    fn of_artifact(artifact: &Artifact, append: bool) -> Self {
        Self { key: format!("artifact {}", artifact.id), text: text(&artifact.parts), append }
    }
}

/// A line for each part. Files are named, and never fetched or shown.
fn text(parts: &[Part]) -> String {
    let lines = parts.iter().map(|part| match &part.content {
        Content::Text(_) => part.as_text().unwrap_or_default().into_owned(),
        Content::Data(data) => data.as_str().into(),
        Content::Url(url) => format!("[A file at {}]", url.text().unwrap_or_default()),
        Content::Bytes(_) => format!("[A file: {}]", part.filename.as_deref().unwrap_or("without a name")),
        Content::Unknown => "[A part of an unknown kind]".into(),
    });
    Vec::from_iter(lines).join("\n")
}
