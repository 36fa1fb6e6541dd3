//! Makes a question that is asked again and again of a long list cheap.

use std::cell::Cell;

/// Remembers the entry that last failed a test. While entries only come to pass it, all searches together
/// go through the list once.
#[derive(Default)]
pub(crate) struct Bookmark(Cell<u32>);

impl Bookmark {
    /// Whether every position below `len` passes.
    pub fn all(&self, len: usize, passes: impl Fn(usize) -> bool) -> bool {
        let start = (self.0.get() as usize).min(len);
        let failing = (start..len).chain(0..start).find(|&position| !passes(position));
        if let Some(position) = failing {
            self.0.set(position as u32);
        }
        failing.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_passes_entry_by_entry_is_searched_once() {
        let (bookmark, looks) = (Bookmark::default(), Cell::new(0));
        for passed in 0..=1000 {
            let passes = |position| {
                looks.set(looks.get() + 1);
                position < passed
            };
            assert_eq!(bookmark.all(1000, passes), passed == 1000);
        }
        assert!(looks.get() <= 3000);
        assert!(!bookmark.all(1000, |position| position != 3));
    }
}
