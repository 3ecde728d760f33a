//! FlatBuffers' tables, with every offset checked as it is followed. The official crate's accessors are `unsafe`.
//!
//! A table begins with the distance back to its *vtable*, which has two sizes and then the offset of each field, or 0
//! for one that is left at its default. A vector, a string or another table is held as the distance on to it.

use crate::{Error, Result};

/// The default one has no fields.
#[derive(Clone, Copy, Default)]
pub(super) struct Table<'a> {
    file: &'a [u8],
    start: usize,
    offsets: &'a [[u8; 2]],
}

pub(super) fn damaged(reason: impl ToString) -> Error {
    Error::damaged("TFLite file", reason)
}

/// So many bytes of a file.
pub(super) fn span(file: &[u8], start: u64, len: u64) -> Result<&[u8]> {
    let found = || file.get(start.try_into().ok()?..)?.get(..len.try_into().ok()?);
    found().ok_or_else(|| damaged("an offset leads outside it, as if it were cut off"))
}

fn read<const SIZE: usize>(file: &[u8], start: u64) -> Result<[u8; SIZE]> {
    Ok(span(file, start, SIZE as u64)?.try_into().expect("it has that size"))
}

/// The place that the distance at `start` leads to.
fn follow(file: &[u8], start: u64) -> Result<u64> {
    Ok(start + u64::from(u32::from_le_bytes(read(file, start)?)))
}

impl<'a> Table<'a> {
    pub(super) fn root(file: &'a [u8]) -> Result<Self> {
        Self::behind(file, 0)
    }

    /// The table that the distance at `place` leads to.
    fn behind(file: &'a [u8], place: u64) -> Result<Self> {
        let start = follow(file, place)?;
        let vtable = start.wrapping_add_signed(-i64::from(i32::from_le_bytes(read(file, start)?)));
        let entries = span(file, vtable, u16::from_le_bytes(read(file, vtable)?).into())?.as_chunks().0;
        let offsets = entries.get(2..).ok_or_else(|| damaged("a table has no list of its fields"))?;
        Ok(Self { file, start: start as usize, offsets })
    }

    fn place(&self, field: usize) -> Option<u64> {
        let offset = u16::from_le_bytes(*self.offsets.get(field)?);
        (offset != 0).then(|| self.start as u64 + u64::from(offset))
    }

    /// The first field from this one on that is set.
    pub(super) fn first_set(&self, from: usize) -> Option<usize> {
        (from..self.offsets.len()).find(|&field| self.place(field).is_some())
    }

    fn scalar<const SIZE: usize>(&self, field: usize) -> Result<Option<[u8; SIZE]>> {
        self.place(field).map(|place| read(self.file, place)).transpose()
    }

    pub(super) fn byte(&self, field: usize) -> Result<u8> {
        Ok(self.scalar(field)?.map_or(0, u8::from_le_bytes))
    }

    pub(super) fn flag(&self, field: usize) -> Result<bool> {
        self.flag_or(field, false)
    }

    pub(super) fn flag_or(&self, field: usize, default: bool) -> Result<bool> {
        Ok(self.scalar(field)?.map_or(default, |[byte]| byte != 0))
    }

    /// A field of 32 bits.
    pub(super) fn int(&self, field: usize) -> Result<i64> {
        self.int_or(field, 0)
    }

    pub(super) fn int_or(&self, field: usize, default: i32) -> Result<i64> {
        Ok(self.scalar(field)?.map_or(default, i32::from_le_bytes).into())
    }

    pub(super) fn long(&self, field: usize) -> Result<u64> {
        Ok(self.scalar(field)?.map_or(0, u64::from_le_bytes))
    }

    pub(super) fn float(&self, field: usize) -> Result<f32> {
        Ok(self.scalar(field)?.map_or(0.0, f32::from_le_bytes))
    }

    pub(super) fn table(&self, field: usize) -> Result<Option<Self>> {
        self.place(field).map(|place| Self::behind(self.file, place)).transpose()
    }

    /// Where the entries of a vector start, and those. One that is left out is empty.
    fn entries<const SIZE: usize>(&self, field: usize) -> Result<(u64, &'a [[u8; SIZE]])> {
        let Some(place) = self.place(field) else { return Ok((0, &[])) };
        let start = follow(self.file, place)?;
        let count = u64::from(u32::from_le_bytes(read(self.file, start)?));
        Ok((start + 4, span(self.file, start + 4, count * SIZE as u64)?.as_chunks().0))
    }

    pub(super) fn vector<const SIZE: usize>(&self, field: usize) -> Result<&'a [[u8; SIZE]]> {
        Ok(self.entries(field)?.1)
    }

    /// A string, or a vector of bytes.
    pub(super) fn bytes(&self, field: usize) -> Result<&'a [u8]> {
        Ok(self.vector::<1>(field)?.as_flattened())
    }

    /// A vector of 32-bit integers.
    pub(super) fn ints(&self, field: usize) -> Result<impl ExactSizeIterator<Item = i64> + use<'a>> {
        Ok(self.vector(field)?.iter().map(|&bytes| i32::from_le_bytes(bytes).into()))
    }

    pub(super) fn tables(&self, field: usize) -> Result<impl ExactSizeIterator<Item = Result<Self>> + use<'a>> {
        let (file, (start, entries)) = (self.file, self.entries::<4>(field)?);
        Ok((0..entries.len()).map(move |index| Self::behind(file, start + 4 * index as u64)))
    }
}
