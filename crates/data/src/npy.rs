//! NumPy's `.npy`: one array. `npyz` reads and writes it.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use half::f16;
use npyz::{AutoSerialize, DType, Deserialize, NpyFile, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use recurra_model::{Array, narrow};

use crate::source::{Buffered, Source, Value, drain, read_whole, room, whole};

/// NumPy's own limit.
const MAX_RANK: usize = 64;

/// The array in a `file` of `size` bytes.
pub(crate) fn open<'a>(size: u64, mut file: impl Read + 'a) -> Result<Box<dyn Source + 'a>> {
    let (header, header_size) = read_header(&mut file)?;
    let shape = header.shape().iter().map(|&size| size.try_into()).collect::<Result<Vec<usize>, _>>()?;
    ensure!(shape.len() <= MAX_RANK, "expected at most {MAX_RANK} axes, found {}", shape.len());
    ensure!(!shape.contains(&0), "expected at least one value, found an empty array of shape {shape:?}");
    let DType::Plain(ty) = header.dtype() else { bail!("expected an array of plain numbers, found one with fields") };
    let (needed, present) = (header.len().saturating_mul(ty.size_field()), size.saturating_sub(header_size));

    let (order, file) = (header.order(), NpyFile::with_header(header, file));
    let values = match (ty.type_char(), ty.size_field()) {
        (TypeChar::Float, 2) => NpyValues::Floats(each(file, |value: f16| Ok(value.to_f32()))?),
        (TypeChar::Float, 4) => NpyValues::Floats(each(file, Ok::<f32, _>)?),
        (TypeChar::Float, 8) => NpyValues::Floats(each(file, |value: f64| Ok(narrow("its values", value)?))?),
        (TypeChar::Bool, 1) => integers::<bool>(file)?,
        (TypeChar::Int, 1) => integers::<i8>(file)?,
        (TypeChar::Int, 2) => integers::<i16>(file)?,
        (TypeChar::Int, 4) => integers::<i32>(file)?,
        (TypeChar::Int, 8) => integers::<i64>(file)?,
        (TypeChar::Uint, 1) => integers::<u8>(file)?,
        (TypeChar::Uint, 2) => integers::<u16>(file)?,
        (TypeChar::Uint, 4) => integers::<u32>(file)?,
        (TypeChar::Uint, 8) => integers::<u64>(file)?,
        _ => bail!("expected float16, float32, float64 or integer values, found type '{ty}'"),
    };
    ensure!(
        needed == present,
        "the file is cut off or damaged: expected {needed} bytes of values for shape {shape:?}, found {present}"
    );
    let mut reader = Reader { shape, values };
    // Fortran order scatters each step over the whole file.
    Ok(if order == Order::Fortran {
        Buffered::from(from_fortran(&read_whole(&mut reader)?)?).boxed()
    } else {
        Box::new(reader)
    })
}

/// Returns its size too. `npyz` trusts a header's length, nesting and sizes, so those are bounded first.
fn read_header(file: &mut impl Read) -> Result<(NpyHeader, u64)> {
    let mut bytes = Vec::new();
    file.take(12).read_to_end(&mut bytes)?;
    let (text_start, len) = match bytes.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, low, high, _, _]) => (10, u16::from_le_bytes([low, high])),
        Some(&[2 | 3, _, low, high, 0, 0]) => (12, u16::from_le_bytes([low, high])),
        _ => bail!("expected an .npy file, which begins \\x93NUMPY and a version, found \"{}\"", bytes.escape_ascii()),
    };
    let size = text_start + u64::from(len);
    file.take(size.saturating_sub(12)).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 == size,
        "the file is cut off: expected a header of {size} bytes, found {}",
        bytes.len()
    );

    let text = &mut bytes[text_start as usize..];
    // Python 2 wrote an L after long integers.
    text.iter_mut().filter(|byte| **byte == b'L').for_each(|byte| *byte = b' ');
    let text = String::from_utf8_lossy(text).into_owned();
    ensure!(
        text.matches(['(', '[', '{']).count() <= 2,
        "expected an array of plain numbers, found `{:.100}`",
        text.trim()
    );
    let numbers =
        text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| word.starts_with(char::is_numeric));
    let mut sizes = numbers.map(str::parse::<u64>);
    let count = sizes.try_fold(1_u64, |count, size| count.checked_mul(size.ok()?.max(1)));
    ensure!(count.is_some() && !text.contains(['+', '-']), "the file is damaged: no array is `{:.100}`", text.trim());
    let header = NpyHeader::from_reader(&bytes[..]).ok();
    Ok((header.with_context(|| format!("expected a type, an order and a shape, found `{:.100}`", text.trim()))?, size))
}

type Each<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

enum NpyValues<'a> {
    Floats(Each<'a, f32>),
    Integers(Each<'a, i64>),
}

fn each<'a, S: Deserialize + 'a, T>(
    file: NpyFile<impl Read + 'a>,
    convert: impl Fn(S) -> Result<T> + 'a,
) -> Result<Each<'a, T>> {
    Ok(Box::new(file.data()?.map(move |value| convert(value?))))
}

fn integers<'a, S: Deserialize + TryInto<i64> + 'a>(file: NpyFile<impl Read + 'a>) -> Result<NpyValues<'a>> {
    each(file, |value: S| value.try_into().ok().context("expected integers under 2^63, found a larger one"))
        .map(NpyValues::Integers)
}

struct Reader<'a> {
    shape: Vec<usize>,
    values: NpyValues<'a>,
}

fn fill<S, T>(to: &mut [T], from: &mut Each<S>, convert: impl Fn(S) -> Result<T>) -> Result<()> {
    to.iter_mut().zip(from).try_for_each(|(to, value)| convert(value?).map(|value| *to = value))
}

impl Source for Reader<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        match &mut self.values {
            NpyValues::Floats(floats) => fill(values, floats, Ok),
            NpyValues::Integers(integers) => fill(values, integers, |integer| Ok(integer as f32)),
        }
    }

    fn read_integers(&mut self, values: &mut [i64]) -> Result<()> {
        match &mut self.values {
            NpyValues::Floats(floats) => fill(values, floats, whole),
            NpyValues::Integers(integers) => fill(values, integers, Ok),
        }
    }

    fn is_integer(&self) -> bool {
        matches!(self.values, NpyValues::Integers(_))
    }
}

/// In Fortran order the first axis varies fastest, so a value's place has the digits of its index in reverse.
fn from_fortran(stored: &Array) -> Result<Array> {
    fn reorder<T: Copy>(shape: &[usize], stored: &[T]) -> Result<Vec<T>> {
        let reverse_digit = |(place, rest), size: &usize| (place * size + rest % size, rest / size);
        let mut values = room(shape)?;
        values.extend((0..stored.len()).map(|index| stored[shape.iter().rev().fold((0, index), reverse_digit).0]));
        Ok(values)
    }
    let shape = stored.shape();
    Ok(match stored.as_i64() {
        Some(integers) => Array::from_i64(shape, reorder(shape, integers)?)?,
        None => Array::from_f32(shape, reorder(shape, stored.as_f32().unwrap_or_default())?)?,
    })
}

/// Writes `source` as float32, or as int64 if it has integers.
pub fn write(out: impl Write, source: &mut dyn Source) -> Result<()> {
    fn write_as<T: Value + AutoSerialize>(out: impl Write, source: &mut dyn Source) -> Result<()> {
        let shape = Vec::from_iter(source.stored_shape().iter().map(|&size| size as u64));
        let mut writer =
            WriteOptions::<T>::new().default_dtype().shape(&shape).writer(io::BufWriter::new(out)).begin_nd()?;
        drain(source, |block| Ok(writer.extend(block.iter().copied())?))?;
        Ok(writer.finish()?)
    }
    if source.is_integer() { write_as::<i64>(out, source) } else { write_as::<f32>(out, source) }
}
