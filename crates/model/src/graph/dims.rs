//! A number for each axis. A plan makes thousands of views, so those of the usual ranks are copied as one plain array.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};

const FEW: usize = 7;

#[derive(Clone)]
pub(crate) enum Dims {
    /// The first so many of these.
    Few(u8, [usize; FEW]),
    Many(Vec<usize>),
}

impl Dims {
    /// The `parts`, one after another.
    #[inline]
    pub(crate) fn joined<const N: usize>(parts: [&[usize]; N]) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| part.iter().for_each(|&value| all.push(value)));
        all
    }

    #[inline]
    pub(crate) fn push(&mut self, value: usize) {
        match self {
            Self::Few(len, values) if usize::from(*len) < FEW => (values[usize::from(*len)], *len) = (value, *len + 1),
            Self::Few(_, values) => *self = Self::Many([&values[..], &[value]].concat()),
            Self::Many(values) => values.push(value),
        }
    }

    /// Puts `values` in the place of one.
    pub(crate) fn replace(&mut self, axis: usize, values: &[usize]) {
        *self = Self::joined([&self[..axis], values, &self[axis + 1..]]);
    }

    pub(crate) fn insert(&mut self, axis: usize, value: usize) {
        self.push(value);
        self[axis..].rotate_right(1);
    }

    pub(crate) fn remove(&mut self, axis: usize) {
        self.replace(axis, &[]);
    }
}

impl Default for Dims {
    #[inline]
    fn default() -> Self {
        Self::Few(0, [0; FEW])
    }
}

impl From<&[usize]> for Dims {
    #[inline]
    fn from(values: &[usize]) -> Self {
        Self::joined([values])
    }
}

impl From<Vec<usize>> for Dims {
    #[inline]
    fn from(values: Vec<usize>) -> Self {
        values[..].into()
    }
}

impl FromIterator<usize> for Dims {
    #[inline]
    fn from_iter<I: IntoIterator<Item = usize>>(values: I) -> Self {
        let mut all = Self::default();
        values.into_iter().for_each(|value| all.push(value));
        all
    }
}

impl Deref for Dims {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        match self {
            Self::Few(len, values) => &values[..usize::from(*len)],
            Self::Many(values) => values,
        }
    }
}

impl DerefMut for Dims {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        match self {
            Self::Few(len, values) => &mut values[..usize::from(*len)],
            Self::Many(values) => values,
        }
    }
}

impl Borrow<[usize]> for Dims {
    #[inline]
    fn borrow(&self) -> &[usize] {
        self
    }
}

impl<'a> IntoIterator for &'a Dims {
    type Item = &'a usize;
    type IntoIter = std::slice::Iter<'a, usize>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl PartialEq for Dims {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other)
    }
}

impl Eq for Dims {}

impl Hash for Dims {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self[..].hash(state);
    }
}

impl fmt::Debug for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}
