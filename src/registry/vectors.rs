//! Lets search keep its vectors in the store, which it does not know.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::search::VectorStore;
use crate::store::Store;

pub struct StoredVectors(pub Arc<Store>);

impl VectorStore for StoredVectors {
    fn load(&self, keys: Vec<String>) -> BoxFuture<'_, anyhow::Result<HashMap<String, Vec<u8>>>> {
        Box::pin(async move { Ok(self.0.vectors(&keys).await?) })
    }

    fn save(&self, vectors: Vec<(String, Vec<u8>)>) -> BoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async move { Ok(self.0.keep_vectors(vectors).await?) })
    }
}
