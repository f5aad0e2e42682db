//! The set of the present cards' serial numbers, which a search consults for each of its hits.

use std::sync::Arc;

/// The numbers in one block, as bits.
const BLOCK: u64 = 64 * WORDS as u64;
const WORDS: usize = 64;

type Block = [u64; WORDS];

/// A copy is cheap. Serials only rise, so old blocks empty and are dropped.
#[derive(Clone, Default)]
pub struct Serials(imbl::OrdMap<u64, Arc<Block>>);

/// The block, the word in it, and the bit in that.
fn place(serial: u64) -> (u64, usize, u64) {
    (serial / BLOCK, (serial % BLOCK / 64) as usize, 1 << (serial % 64))
}

impl Serials {
    pub fn insert(&mut self, serial: u64) {
        let (block, word, bit) = place(serial);
        Arc::make_mut(self.0.entry(block).or_insert_with(|| [0; WORDS].into()))[word] |= bit;
    }

    pub fn remove(&mut self, serial: u64) {
        let (block, word, bit) = place(serial);
        let Some(words) = self.0.get_mut(&block).map(Arc::make_mut) else { return };
        words[word] &= !bit;
        if *words == [0; WORDS] {
            self.0.remove(&block);
        }
    }

    pub fn contains(&self, serial: u64) -> bool {
        self.tester()(serial)
    }

    /// As [`Self::contains`], for many serials. Those that lie close together share one look into the map.
    pub fn tester(&self) -> impl FnMut(u64) -> bool {
        let (mut last, mut words) = (u64::MAX, None);
        move |serial| {
            let (block, word, bit) = place(serial);
            if block != last {
                (last, words) = (block, self.0.get(&block));
            }
            words.is_some_and(|words| words[word] & bit != 0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_its_members_and_an_empty_block_goes() {
        let (members, mut serials) = ([0, 63, 64, BLOCK - 1, BLOCK, 9 * BLOCK + 1], Serials::default());
        members.into_iter().for_each(|serial| serials.insert(serial));
        let copy = serials.clone();
        [BLOCK, 63, 7 * BLOCK].into_iter().for_each(|serial| serials.remove(serial));

        let listed = |serials: &Serials| {
            let mut is_member = serials.tester();
            Vec::from_iter((0..10 * BLOCK).filter(|&serial| is_member(serial)))
        };
        assert_eq!(listed(&copy), members);
        assert_eq!(listed(&serials), [0, 64, BLOCK - 1, 9 * BLOCK + 1]);
        assert_eq!(serials.0.len(), 2);
    }
}
