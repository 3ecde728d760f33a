//! NumPy's `.npy`: one array.
//!
//! `npyz` is not used because its header parser needs a C compiler to build.

mod header;

use std::fs::File;
use std::io::{BufReader, Read, Write};

use anyhow::{Context, Result, ensure};
use recurra_model::Array;

use self::header::Header;
use super::source::{Source, drain, room};
use super::{read_up_to, write_f32};

/// Reads a whole file of `file_size` bytes. Integers stay integers.
pub fn read(file: &mut dyn Read, file_size: u64) -> Result<Array> {
    let header = Header::read(file, file_size)?;
    let bytes = row_major_bytes(file, &header)?;
    let Header { dtype, shape, .. } = header;
    let values = bytes.chunks_exact(dtype.size);
    if dtype.is_float() {
        let mut floats = room(&shape)?;
        floats.extend(values.map(|value| dtype.to_f32(value)));
        return Ok(Array::from_f32(shape, floats)?);
    }
    let mut integers = room(&shape)?;
    for value in values.map(|value| dtype.to_integer(value)) {
        integers.push(i64::try_from(value).with_context(|| format!("expected integers under 2^63, found {value}"))?);
    }
    Ok(Array::from_i64(shape, integers)?)
}

/// Reads all the values that follow `header`, and puts them in row-major order.
fn row_major_bytes(file: &mut dyn Read, header: &Header) -> Result<Vec<u8>> {
    let size = header.dtype.size;
    let count: usize = header.shape.iter().product();
    // Asking for one byte more reaches the end, which is where an archive verifies its checksum.
    let stored = read_up_to(file, ((count * size) as u64).saturating_add(1))?;
    ensure!(
        stored.len() == count * size,
        "the file is cut off or damaged: expected {} bytes of values, found {}",
        count * size,
        stored.len()
    );
    if !header.fortran_order {
        return Ok(stored);
    }

    // In Fortran order the first axis varies fastest, so a position has the digits of the index in reverse.
    let position = |index: usize| {
        let reverse_digit = |(position, rest), length: &usize| (position * length + rest % length, rest / length);
        header.shape.iter().rev().fold((0, index), reverse_digit).0
    };
    let mut bytes = room(&[count, size])?;
    bytes.extend((0..count).flat_map(|index| &stored[position(index) * size..][..size]));
    Ok(bytes)
}

/// The values of an `.npy` file, as f32.
pub struct Reader {
    header: Header,
    values: Box<dyn Read>,
    bytes: Vec<u8>,
}

impl Reader {
    pub fn new(file: File) -> Result<Self> {
        let file_size = file.metadata()?.len();
        let mut file = BufReader::new(file);
        let header = Header::read(&mut file, file_size)?;
        // Fortran order scatters each step over the whole file.
        let values: Box<dyn Read> = if header.fortran_order {
            Box::new(std::io::Cursor::new(row_major_bytes(&mut file, &header)?))
        } else {
            Box::new(file)
        };
        Ok(Self { header, values, bytes: Vec::new() })
    }
}

impl Source for Reader {
    fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        let dtype = self.header.dtype;
        self.bytes.resize(values.len() * dtype.size, 0);
        self.values.read_exact(&mut self.bytes)?;
        for (value, bytes) in values.iter_mut().zip(self.bytes.chunks_exact(dtype.size)) {
            *value = dtype.to_f32(bytes);
        }
        Ok(())
    }
}

/// Writes `source` as float32, or as int64 if it has integers.
pub fn write(out: &mut dyn Write, source: &mut dyn Source) -> Result<()> {
    if let Some(integers) = source.integers() {
        out.write_all(&header::write("<i8", source.shape())?)?;
        return Ok(integers.iter().try_for_each(|integer| out.write_all(&integer.to_le_bytes()))?);
    }
    out.write_all(&header::write("<f4", source.shape())?)?;
    drain(source, |block| write_f32(out, block))
}
