//! Writing the tantivy index, and the immutable snapshots of it that queries read.

use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use tantivy::index::SegmentId;
use tantivy::indexer::{IndexWriterOptions, LogMergePolicy};
use tantivy::schema::{FAST, Field, INDEXED, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::{Index, IndexSettings, IndexWriter, InvertedIndexReader, SegmentReader, TantivyDocument, Term};

use super::backlog::Doc;
use super::{Confirmation, DocId, feedback, words};

const ID: &str = "id";
/// Stemming is the costly part of reading a card, so the terms of this many words are remembered.
const MOST_KNOWN_WORDS: usize = 30_000;

#[derive(Clone, Copy)]
pub struct Fields {
    id: Field,
    /// Stems with their frequencies.
    terms: Field,
    /// The stems of confirmed queries, each as often as there are queries with it.
    confirmed: Field,
    /// Words before stemming, to which prefixes and typos are compared.
    pub spellings: Field,
    /// Whole names and skill ids, each behind the mark of its [`Exact`].
    exact: Field,
}

/// What a query can equal.
#[derive(Clone, Copy)]
pub enum Exact {
    Name,
    SkillId,
}

impl Exact {
    pub fn term(self, key: &str) -> String {
        let mark = match self {
            Self::Name => "n:",
            Self::SkillId => "s:",
        };
        [mark, key].concat()
    }
}

/// The index at one commit.
pub struct Snapshot {
    pub fields: Fields,
    pub segments: Vec<Segment>,
    /// Removed cards do not count, so that scores do not depend on when segments merge.
    pub cards: u32,
    /// Only the cards that have feedback.
    pub feedback: Arc<HashMap<DocId, CardFeedback>>,
}

#[derive(Clone)]
pub struct CardFeedback {
    pub confirmations: Arc<[Confirmation]>,
    /// The number of their terms.
    length: u32,
}

#[derive(Clone)]
pub struct Segment {
    pub reader: SegmentReader,
    pub terms: Arc<InvertedIndexReader>,
    pub confirmed: Arc<InvertedIndexReader>,
    pub exact: Arc<InvertedIndexReader>,
    pub ids: Arc<[DocId]>,
    /// The number of terms on each card, roughly.
    pub lengths: Arc<[u32]>,
    /// Of the cards that were not removed.
    pub total_length: u64,
    /// The cards that have feedback and were not removed.
    pub with_feedback: Arc<[FeedbackSize]>,
}

pub struct FeedbackSize {
    /// The card's position in its segment.
    pub doc: u32,
    pub confirmations: usize,
    pub length: u32,
}

impl Segment {
    /// `earlier` is the same segment before its latest deletions.
    fn open(segment: &tantivy::Segment, writer: &Writer, earlier: Option<&Self>) -> tantivy::Result<Self> {
        let (reader, fields) = (SegmentReader::open(segment)?, writer.fields);
        let (ids, lengths): (Arc<[DocId]>, Arc<[u32]>) = match earlier {
            Some(earlier) => (earlier.ids.clone(), earlier.lengths.clone()),
            None => {
                let norms = reader.get_fieldnorms_reader(fields.terms)?;
                let ids = reader.fast_fields().u64(ID)?.first_or_default_col(0).iter().collect();
                (ids, (0..reader.max_doc()).map(|doc| norms.fieldnorm(doc)).collect())
            }
        };
        let with_feedback = reader.doc_ids_alive().filter_map(|doc| {
            let CardFeedback { confirmations, length } = writer.feedback.get(&ids[doc as usize])?;
            Some(FeedbackSize { doc, confirmations: confirmations.len(), length: *length })
        });
        Ok(Self {
            terms: reader.inverted_index(fields.terms)?,
            confirmed: reader.inverted_index(fields.confirmed)?,
            exact: reader.inverted_index(fields.exact)?,
            total_length: reader.doc_ids_alive().map(|doc| u64::from(lengths[doc as usize])).sum(),
            with_feedback: with_feedback.collect(),
            reader,
            lengths,
            ids,
        })
    }
}

pub struct Writer {
    writer: IndexWriter,
    fields: Fields,
    open: HashMap<SegmentId, Segment>,
    feedback: Arc<HashMap<DocId, CardFeedback>>,
    /// The term of each word. A stop word has none.
    known_words: HashMap<CompactString, Option<CompactString>>,
}

impl Writer {
    pub fn new() -> tantivy::Result<Self> {
        // Text arrives analysed, so tantivy only has to split it.
        let text = |record, lengths| {
            let indexing = TextFieldIndexing::default().set_tokenizer("whitespace");
            TextOptions::default()
                .set_indexing_options(indexing.set_index_option(record).set_fieldnorms(lengths))
        };
        let mut schema = Schema::builder();
        let fields = Fields {
            id: schema.add_u64_field(ID, INDEXED | FAST),
            terms: schema.add_text_field("terms", text(IndexRecordOption::WithFreqs, true)),
            confirmed: schema.add_text_field("confirmed", text(IndexRecordOption::WithFreqs, false)),
            spellings: schema.add_text_field("spellings", text(IndexRecordOption::Basic, false)),
            exact: schema.add_text_field("exact", text(IndexRecordOption::WithFreqs, false)),
        };
        let settings = IndexSettings { docstore_compress_dedicated_thread: false, ..Default::default() };
        let index = Index::builder().schema(schema.build()).settings(settings).create_in_ram()?;
        let writer = index.writer_with_options(IndexWriterOptions::builder().num_merge_threads(1).build())?;

        // The default treats everything under 10,000 documents as one size, and would keep rewriting it all.
        let mut merging = LogMergePolicy::default();
        merging.set_min_layer_size(64);
        merging.set_min_num_segments(6);
        merging.set_level_log_size(2.0);
        merging.set_del_docs_ratio_before_merge(0.3);
        writer.set_merge_policy(Box::new(merging));
        Ok(Self {
            writer,
            fields,
            open: HashMap::default(),
            feedback: Arc::default(),
            known_words: HashMap::default(),
        })
    }

    /// Applies one batch. Removals come last, since a card can be added and removed within it.
    pub fn commit(&mut self, added: &[Arc<Doc>], removed: &[DocId]) -> tantivy::Result<()> {
        for doc in added {
            let mut document = self.document(doc);
            // A card comes a second time only when its feedback has changed.
            if self.feedback.contains_key(&doc.id) || !doc.confirmations.is_empty() {
                self.remove(doc.id);
            }
            if !doc.confirmations.is_empty() {
                let terms =
                    Vec::from_iter(doc.confirmations.iter().flat_map(|it| feedback::terms(&it.query)));
                document.add_text(self.fields.confirmed, terms.join(" "));
                let own =
                    CardFeedback { confirmations: doc.confirmations.clone(), length: terms.len() as u32 };
                Arc::make_mut(&mut self.feedback).insert(doc.id, own);
            }
            self.writer.add_document(document)?;
        }
        removed.iter().for_each(|&id| self.remove(id));
        self.writer.commit().map(drop)
    }

    fn remove(&mut self, id: DocId) {
        self.writer.delete_term(Term::from_field_u64(self.fields.id, id));
        if self.feedback.contains_key(&id) {
            Arc::make_mut(&mut self.feedback).remove(&id);
        }
    }

    fn document(&mut self, Doc { id, name, card, .. }: &Doc) -> TantivyDocument {
        if self.known_words.len() > MOST_KNOWN_WORDS {
            self.known_words.clear();
        }
        let (mut terms, mut spellings) = (String::with_capacity(1024), String::with_capacity(1024));
        for text in words::card_texts(name, card) {
            words::for_each_word(text, |word| {
                if let Some(term) = self.known_words.entry(word.into()).or_insert_with(|| words::term(word)) {
                    terms.extend([term.as_str(), " "]);
                    if words::is_spelled(word) {
                        spellings.extend([word, " "]);
                    }
                }
            });
        }
        let mut document = TantivyDocument::new();
        document.add_u64(self.fields.id, *id);
        document.add_text(self.fields.terms, terms);
        document.add_text(self.fields.spellings, spellings);
        let skill_ids = card.skills.iter().map(|skill| (Exact::SkillId, skill.id.as_str()));
        for (kind, text) in
            [(Exact::Name, name.as_str()), (Exact::Name, &card.name)].into_iter().chain(skill_ids)
        {
            document.add_text(self.fields.exact, kind.term(&words::exact_key(text)));
        }
        document
    }

    /// Opens only the segments that changed since the last snapshot.
    pub fn snapshot(&mut self) -> tantivy::Result<Snapshot> {
        let mut segments = Vec::new();
        for segment in self.writer.index().searchable_segments()? {
            segments.push(match self.open.get(&segment.id()) {
                Some(open) if open.reader.delete_opstamp() == segment.meta().delete_opstamp() => open.clone(),
                earlier => Segment::open(&segment, self, earlier)?,
            });
        }
        self.open = segments.iter().map(|segment| (segment.reader.segment_id(), segment.clone())).collect();
        let cards: u32 = segments.iter().map(|segment| segment.reader.num_docs()).sum();
        Ok(Snapshot { fields: self.fields, segments, cards, feedback: self.feedback.clone() })
    }
}
