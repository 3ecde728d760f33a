//! Dividing a block's rows into those that can take their steps together.

/// It holds one group at a time, and allocates nothing once it is made.
#[derive(Clone)]
pub(super) struct Groups {
    /// The first `len` are the group's rows, and their places in the block.
    rows: Vec<usize>,
    places: Vec<usize>,
    len: usize,
    /// For each of the stream's rows, whether a group has had it.
    is_taken: Vec<bool>,
}

impl Groups {
    pub(super) fn new(rows: usize) -> Self {
        Self { rows: vec![0; rows], places: vec![0; rows], len: 0, is_taken: vec![false; rows] }
    }

    /// Begins another block.
    pub(super) fn restart(&mut self) {
        self.is_taken.fill(false);
    }

    /// Marks `row` as taken, and returns whether it was not yet.
    pub(super) fn take(&mut self, row: usize) -> bool {
        !std::mem::replace(&mut self.is_taken[row], true)
    }

    /// Takes the first of the block's `rows` that is left, and all others with its `key`. Returns whether any was left.
    pub(super) fn take_next<Key: PartialEq>(&mut self, rows: &[usize], key: impl Fn(usize) -> Key) -> bool {
        let Some(&first) = rows.iter().find(|&&row| !self.is_taken[row]) else { return false };
        self.len = 0;
        for (place, &row) in rows.iter().enumerate() {
            if key(row) == key(first) && self.take(row) {
                (self.rows[self.len], self.places[self.len]) = (row, place);
                self.len += 1;
            }
        }
        true
    }

    pub(super) fn rows(&self) -> &[usize] {
        &self.rows[..self.len]
    }

    pub(super) fn places(&self) -> &[usize] {
        &self.places[..self.len]
    }
}
