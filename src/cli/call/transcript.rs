//! An agent's events as text: its answer on standard output, and its progress on standard error.

use crate::cli::output;
use crate::protocol::a2a::{Content, Dialect, Envelope, Event, Part, Response, State, Status};

/// Where a task stands once its stream has ended.
pub struct Turn {
    pub task: String,
    pub state: State,
}

#[derive(Default)]
pub struct Transcript {
    as_json: bool,
    task: Option<(String, Status)>,
    /// The text of the artifact or the message that is being printed.
    passage: String,
}

impl Transcript {
    pub fn new(as_json: bool) -> Self {
        Self { as_json, ..Self::default() }
    }

    pub fn show(&mut self, mut event: Event) -> anyhow::Result<()> {
        if let (Event::Task(task), false) = (&mut event, self.as_json) {
            task.surface_last_words(!task.artifacts.is_empty());
        }
        match &event {
            Event::Task(task) => self.task = Some((task.id.clone(), task.status.clone())),
            Event::Status(update) => self.task = Some((update.task_id.clone(), update.status.clone())),
            Event::Message(_) | Event::Artifact(_) => {}
        }
        if self.as_json {
            let json = Envelope::new(Dialect::Rest1).response(&Response::Event(event));
            // In JSON a line break can only be white space.
            return output::write(&output::escaped(
                &String::from_utf8(json)?.replace(['\n', '\r', '\t'], " "),
            ));
        }
        match event {
            Event::Message(message) => self.print(&message.parts, false),
            Event::Artifact(update) => self.print(&update.artifact.parts, update.append),
            Event::Task(task) => task.artifacts.iter().try_for_each(|it| self.print(&it.parts, false)),
            Event::Status(update) => {
                if let Some(progress) = update.status.message.filter(|_| update.status.state.is_active()) {
                    output::paragraph(&progress.text());
                }
                Ok(())
            }
        }
    }

    /// Prints the last status's message, which is the question or the cause of a failure. Gives `None` if the agent
    /// opened no task.
    pub fn finish(mut self) -> anyhow::Result<Option<Turn>> {
        let task = self.task.take();
        let status =
            task.as_ref().map(|(_, status)| status).filter(|it| !self.as_json && !it.state.is_active());
        if let Some(message) = status.and_then(|status| status.message.as_ref()) {
            self.print(&message.parts, false)?;
        }
        self.end_passage()?;
        Ok(task.map(|(task, status)| Turn { task, state: status.state }))
    }

    fn print(&mut self, parts: &[Part], append: bool) -> anyhow::Result<()> {
        if !append {
            // Many agents repeat what they have streamed, as a whole artifact or in their last status.
            if parts
                .iter()
                .map(Part::as_text)
                .collect::<Option<String>>()
                .is_some_and(|it| it == self.passage)
            {
                return Ok(());
            }
            self.end_passage()?;
        }
        for part in parts {
            let text = match &part.content {
                Content::Text(_) => part.as_text().unwrap_or_default().into_owned(),
                Content::Data(data) => self.own_line(data.as_str()),
                Content::Url(url) => self.own_line(&url.text().unwrap_or_default()),
                Content::Bytes(_) | Content::Unknown => {
                    let name = part.filename.as_deref().or(part.media_type.as_deref()).unwrap_or("a part");
                    self.own_line(&format!("[{name}: --json shows its content]"))
                }
            };
            output::prose(&text)?;
            self.passage += &text;
        }
        Ok(())
    }

    fn own_line(&self, text: &str) -> String {
        format!("{}{text}\n", self.missing_break())
    }

    fn end_passage(&mut self) -> anyhow::Result<()> {
        output::prose(self.missing_break())?;
        self.passage.clear();
        Ok(())
    }

    fn missing_break(&self) -> &'static str {
        if self.passage.is_empty() || self.passage.ends_with('\n') { "" } else { "\n" }
    }
}
