//! This node's copy of the cluster's Services and EndpointSlices.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;

use super::endpoints::Slice;
use super::marks::Marks;
use crate::model::ServiceId;

/// The namespace that a watch covers, or `None` for all.
pub type Scope = Option<CompactString>;

/// The Service that an object belongs to, and the object's own name.
pub type Key = (ServiceId, CompactString);

/// The objects of one kind in one scope, as one watch reports them.
pub struct Watched<T> {
    pub objects: BTreeMap<Key, Arc<T>>,
    /// Whether the list was read whole, and the watch has not failed since.
    pub is_current: bool,
    /// Why the watch fails, with the remedy.
    pub problem: Option<String>,
}

impl<T> Default for Watched<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), is_current: false, problem: None }
    }
}

impl<T> Watched<T> {
    fn of<'a>(&'a self, id: &'a ServiceId) -> impl Iterator<Item = Arc<T>> + 'a {
        let from_there = self.objects.range((id.clone(), CompactString::default())..);
        from_there.take_while(move |((service, _), _)| service == id).map(|(_, object)| object.clone())
    }
}

#[derive(Default)]
pub struct Objects {
    /// Only those that are marked.
    pub services: Watched<Result<Marks, String>>,
    pub slices: Watched<Slice>,
}

impl Objects {
    pub fn is_current(&self) -> bool {
        self.services.is_current && self.slices.is_current
    }
}

/// What is known of one Service.
pub struct View {
    /// `None` if the Service is gone or has no marks.
    pub marks: Option<Arc<Result<Marks, String>>>,
    pub slices: Vec<Arc<Slice>>,
    /// Otherwise the view may be outdated or partial, and what is missing from it proves nothing.
    pub is_current: bool,
}

pub struct Cache {
    pub scopes: BTreeMap<Scope, Objects>,
}

impl Cache {
    pub fn new(scopes: &[Scope]) -> Self {
        Self { scopes: scopes.iter().map(|scope| (scope.clone(), Objects::default())).collect() }
    }

    pub fn scope(&mut self, scope: &Scope) -> &mut Objects {
        self.scopes.entry(scope.clone()).or_default()
    }

    /// See [`View::is_current`].
    pub fn is_current(&self, id: &ServiceId) -> bool {
        self.around(id).is_some_and(Objects::is_current)
    }

    fn around(&self, id: &ServiceId) -> Option<&Objects> {
        self.scopes.get(&None).or_else(|| self.scopes.get(&Some(id.namespace.clone())))
    }

    /// `None` outside the watched namespaces.
    pub fn view(&self, id: &ServiceId) -> Option<View> {
        let objects = self.around(id)?;
        Some(View {
            marks: objects.services.of(id).next(),
            slices: objects.slices.of(id).collect(),
            is_current: objects.is_current(),
        })
    }
}
