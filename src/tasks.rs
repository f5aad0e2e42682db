//! The tasks and threads that a node cannot do without. When one ends, the node stops, so that whatever runs it
//! starts it again and no proxy goes on trusting it.

use std::sync::LazyLock;

use tokio::sync::watch;
use tokio::task::AbortHandle;

/// The name of the first vital task that ended.
static ENDED: LazyLock<watch::Sender<Option<&'static str>>> = LazyLock::new(|| watch::Sender::new(None));

/// Held by a task or thread for as long as it runs. It reports the end, whether by a return or by a panic.
pub struct Vital(pub &'static str);

impl Drop for Vital {
    fn drop(&mut self) {
        ENDED.send_modify(|first| *first = first.or(Some(self.0)));
    }
}

/// Runs a task that is meant to last as long as the node.
pub fn spawn_vital(name: &'static str, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
    let watched = async move {
        let _vital = Vital(name);
        task.await;
    };
    tokio::spawn(watched).abort_handle()
}

/// Waits until a vital task has ended, and gives its name.
pub async fn first_to_end() -> &'static str {
    let first = ENDED.subscribe().wait_for(Option::is_some).await.map(|first| *first);
    first.ok().flatten().expect("the sender is never dropped")
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_task_that_panics_is_reported() {
        // Other tests of this process end vital tasks too, so only the report itself can be checked.
        let mut reports = super::ENDED.subscribe();
        super::spawn_vital("the test's task", async { panic!("on purpose") });
        tokio::time::timeout(std::time::Duration::from_secs(40), reports.changed()).await.unwrap().unwrap();
        assert!(!super::first_to_end().await.is_empty());
    }
}
