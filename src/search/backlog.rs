//! The cards that search knows, and which of them each index has yet to take in.

use std::collections::BTreeSet;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::{Confirmation, DocId};
use crate::card::Card;

pub struct Doc {
    pub id: DocId,
    /// The agent's name in the registry.
    pub name: CompactString,
    pub card: Arc<Card>,
    /// Only those that fit the card.
    pub confirmations: Arc<[Confirmation]>,
}

/// What search has to follow.
pub enum CardChange {
    Put(Arc<Doc>),
    Remove(DocId),
}

impl CardChange {
    /// `name` is the agent's name in the registry.
    pub fn put(id: DocId, name: &str, card: Arc<Card>) -> Self {
        Self::Put(Arc::new(Doc { id, name: name.into(), card, confirmations: Arc::default() }))
    }
}

/// What one index has to catch up with.
#[derive(Default)]
pub struct Queue {
    /// A card stays here until it is searchable, so the length is an honest `pending`.
    waiting: BTreeSet<DocId>,
    removed: Vec<DocId>,
}

impl Queue {
    pub fn pending(&self) -> usize {
        self.waiting.len()
    }

    pub fn newest(&self) -> Option<DocId> {
        self.waiting.last().copied()
    }

    /// Whether no card up to `id` waits.
    pub fn has_passed(&self, id: DocId) -> bool {
        self.waiting.first().is_none_or(|&oldest| oldest > id)
    }

    /// A card whose feedback changed while `indexed` was being worked on stays in the queue.
    fn done(&mut self, docs: &HashMap<DocId, Arc<Doc>>, indexed: &[Arc<Doc>]) {
        for doc in indexed.iter().filter(|doc| docs.get(&doc.id).is_some_and(|now| Arc::ptr_eq(now, doc))) {
            self.waiting.remove(&doc.id);
        }
    }

    fn next(&mut self, docs: &HashMap<DocId, Arc<Doc>>, most: usize) -> Batch {
        let added = self.waiting.iter().take(most).filter_map(|id| docs.get(id).cloned()).collect();
        Batch { added, removed: std::mem::take(&mut self.removed) }
    }
}

pub struct Batch {
    pub added: Vec<Arc<Doc>>,
    pub removed: Vec<DocId>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
}

#[derive(Default)]
pub struct Backlog {
    docs: HashMap<DocId, Arc<Doc>>,
    pub words: Queue,
    /// Only once a model is ready, so that nothing piles up without one.
    pub vectors: Option<Queue>,
}

impl Backlog {
    pub fn get(&self, id: DocId) -> Option<Arc<Doc>> {
        self.docs.get(&id).cloned()
    }

    pub fn follow(&mut self, change: CardChange) {
        match change {
            CardChange::Put(doc) => self.put(doc),
            CardChange::Remove(id) => self.remove(id),
        }
    }

    fn put(&mut self, doc: Arc<Doc>) {
        let id = doc.id;
        if self.docs.insert(id, doc).is_none() {
            for queue in self.queues() {
                queue.waiting.insert(id);
            }
        }
    }

    /// Replaces a card's feedback, leaving out what is for a skill that the card lacks. Returns whether it differs.
    pub fn set_feedback(&mut self, id: DocId, all: &[Confirmation]) -> bool {
        let Some(doc) = self.docs.get_mut(&id) else { return false };
        let has_skill = |id| doc.card.skills.iter().any(|skill| skill.id == id);
        let fitting = all.iter().filter(|confirmation| confirmation.skill.as_ref().is_none_or(has_skill));
        if fitting.clone().eq(doc.confirmations.iter()) {
            return false;
        }
        let confirmations = fitting.cloned().collect();
        *doc = Arc::new(Doc { id, name: doc.name.clone(), card: doc.card.clone(), confirmations });
        for queue in self.queues() {
            queue.waiting.insert(id);
        }
        true
    }

    fn remove(&mut self, id: DocId) {
        if self.docs.remove(&id).is_some() {
            for queue in self.queues() {
                queue.waiting.remove(&id);
                queue.removed.push(id);
            }
        }
    }

    pub fn start_vectors(&mut self) {
        self.vectors = Some(Queue { waiting: self.docs.keys().copied().collect(), removed: Vec::new() });
    }

    pub fn next_words(&mut self, most: usize) -> Batch {
        self.words.next(&self.docs, most)
    }

    pub fn next_vectors(&mut self, most: usize) -> Batch {
        self.vectors.get_or_insert_default().next(&self.docs, most)
    }

    pub fn words_done(&mut self, indexed: &[Arc<Doc>]) {
        self.words.done(&self.docs, indexed);
    }

    pub fn vectors_done(&mut self, indexed: &[Arc<Doc>]) {
        self.vectors.get_or_insert_default().done(&self.docs, indexed);
    }

    /// Both queues go oldest first, so the longer one nearly always holds the other.
    pub fn pending(&self) -> usize {
        self.words.pending().max(self.vectors.as_ref().map_or(0, Queue::pending))
    }

    fn queues(&mut self) -> impl Iterator<Item = &mut Queue> {
        [&mut self.words].into_iter().chain(&mut self.vectors)
    }
}
