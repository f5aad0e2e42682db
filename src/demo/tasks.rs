//! The tasks of one replica. It keeps them in its own memory, so a follow-up has to come back to it.

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::agents::Agent;
use crate::protocol::a2a::{Artifact, Error, ErrorKind, Message, Part, Role, State, Status, Task, new_id};

/// Beyond this, the oldest task is forgotten.
const MAX_TASKS: usize = 1000;

#[derive(Default)]
pub struct Tasks(Mutex<IndexMap<String, Task>>);

impl Tasks {
    pub fn get(&self, id: &str) -> Result<Task, Error> {
        Ok(self.0.lock().get(id).ok_or(ErrorKind::TaskNotFound)?.clone())
    }

    pub fn cancel(&self, id: &str) -> Result<Task, Error> {
        let mut task = self.get(id)?;
        if task.status.state.is_terminal() {
            return Err(ErrorKind::TaskNotCancelable.into());
        }
        task.status = State::Canceled.into();
        Ok(self.keep(task))
    }

    /// Adds a message to its task, or to a new one. The agent then asks back or finishes.
    pub fn advance(&self, agent: &Agent, message: Message) -> Result<Task, Error> {
        let mut task = match &message.task_id {
            Some(id) => self.get(id)?,
            None => {
                let context_id = message.context_id.clone().or_else(|| Some(new_id()));
                Task { id: new_id(), context_id, ..Task::default() }
            }
        };
        if task.status.state.is_terminal() {
            return Err(ErrorKind::UnsupportedOperation.because("The task has ended. Begin another."));
        }
        task.history.push(message);
        let said = Vec::from_iter(task.history.iter().map(Message::text)).join("\n");
        if let Some(question) = agent.question.and_then(|question| question(&said)) {
            let message = Some(Box::new(Message::new(Role::Agent, vec![Part::text(question)])));
            task.status = Status { message, ..State::InputRequired.into() };
        } else {
            let parts = vec![Part::text(&(agent.work)(&said))];
            task.artifacts.push(Artifact { id: new_id(), parts, ..Artifact::default() });
            task.status = State::Completed.into();
        }
        Ok(self.keep(task))
    }

    fn keep(&self, task: Task) -> Task {
        let mut tasks = self.0.lock();
        tasks.insert(task.id.clone(), task.clone());
        if tasks.len() > MAX_TASKS {
            tasks.shift_remove_index(0);
        }
        task
    }
}
