//! The header of an `.npy` file: a magic string, a version, a length, then a Python dictionary such as
//! `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }`.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use half::f16;

use crate::data::read_up_to;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_RANK: usize = 64;

/// What the values after a header are.
pub struct Header {
    pub dtype: Dtype,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

impl Header {
    /// Reads the header of a file of `file_size` bytes, and checks that exactly its values follow.
    pub fn read(file: &mut dyn Read, file_size: u64) -> Result<Self> {
        let start = read_up_to(file, 8)?;
        let length_size = match start.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => bail!("expected .npy version 1.0, 2.0 or 3.0, found {major}.{minor}"),
            _ => bail!("expected an .npy file, which begins \\x93NUMPY, found \"{}\"", start.escape_ascii()),
        };
        let length = unsigned(read_up_to(file, length_size)?.iter().rev());
        ensure!(length <= u16::MAX.into(), "expected a header under 64 KiB, found one of {length} bytes");
        let header_size = 8 + length_size + length;
        let present = file_size.checked_sub(header_size).with_context(|| {
            format!("the file is cut off: expected a header of {header_size} bytes, found {file_size}")
        })?;

        let header = Self::parse(&String::from_utf8_lossy(&read_up_to(file, length)?))?;
        let shape = &header.shape;
        ensure!(shape.len() <= MAX_RANK, "expected at most {MAX_RANK} axes, found {}", shape.len());
        ensure!(!shape.contains(&0), "expected at least one value, found an empty array of shape {shape:?}");
        let needed = shape
            .iter()
            .try_fold(header.dtype.size, |size, &length| size.checked_mul(length))
            .with_context(|| format!("the file is damaged: its shape {shape:?} is too large for any array"))?;
        ensure!(
            needed as u64 == present,
            "the file is cut off or damaged: expected {needed} bytes of values for shape {shape:?}, found {present}"
        );
        Ok(header)
    }

    fn parse(text: &str) -> Result<Self> {
        let compact = text.replace(char::is_whitespace, "").replace('"', "'");
        let after = |key: &str| Some(compact.split_once(key)?.1);
        ensure!(after("'descr':[").is_none(), "expected an array of plain numbers, found one with named fields");

        let fields = || {
            let descr = after("'descr':'")?.split_once('\'')?.0;
            let fortran_order = match after("'fortran_order':")?.split([',', '}']).next()? {
                "True" => true,
                "False" => false,
                _ => return None,
            };
            // Python 2 wrote an L after long integers.
            let lengths = after("'shape':(")?.split_once(')')?.0.split_terminator(',');
            let shape = lengths.map(|length| length.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
            Some((descr, fortran_order, shape))
        };
        let (descr, fortran_order, shape) = fields()
            .with_context(|| format!("expected a header with descr, fortran_order and shape, found {compact:.100}"))?;
        let dtype = Dtype::parse(descr)
            .with_context(|| format!("expected float16, float32, float64 or integer values, found type '{descr}'"))?;
        Ok(Self { dtype, fortran_order, shape })
    }
}

/// The header of a row-major array of the type `descr`.
pub fn write(descr: &str, shape: &[usize]) -> Result<Vec<u8>> {
    let lengths = match shape {
        [length] => format!("{length},"),
        _ => shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
    };
    let mut text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({lengths}), }}");
    // Spaces and a newline align the values to 64 bytes.
    let unpadded = MAGIC.len() + 4 + text.len() + 1;
    text += &" ".repeat(unpadded.next_multiple_of(64) - unpadded);
    text.push('\n');
    Ok([MAGIC, &[1, 0], &u16::try_from(text.len())?.to_le_bytes(), text.as_bytes()].concat())
}

/// The type and byte order of a value.
#[derive(Clone, Copy)]
pub struct Dtype {
    kind: Kind,
    pub size: usize,
    big_endian: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Float,
    Signed,
    Unsigned,
}

impl Dtype {
    /// Parses a description such as `<f4`: the byte order, the kind, and the size in bytes.
    fn parse(descr: &str) -> Option<Self> {
        let (kind, size) = match descr.strip_prefix(['<', '>', '|'])?.as_bytes() {
            [b'f', size @ (b'2' | b'4' | b'8')] => (Kind::Float, size),
            [b'i', size @ (b'1' | b'2' | b'4' | b'8')] => (Kind::Signed, size),
            [b'u', size @ (b'1' | b'2' | b'4' | b'8')] | [b'b', size @ b'1'] => (Kind::Unsigned, size),
            _ => return None,
        };
        Some(Self { kind, size: usize::from(size - b'0'), big_endian: descr.starts_with('>') })
    }

    pub fn is_float(self) -> bool {
        self.kind == Kind::Float
    }

    /// The f32 nearest to the value in `bytes`.
    pub fn to_f32(self, bytes: &[u8]) -> f32 {
        match (self.kind, self.size) {
            (Kind::Float, 2) => f16::from_bits(self.bits(bytes) as u16).to_f32(),
            (Kind::Float, 4) => f32::from_bits(self.bits(bytes) as u32),
            (Kind::Float, _) => f64::from_bits(self.bits(bytes)) as f32,
            _ => self.to_integer(bytes) as f32,
        }
    }

    /// The value in `bytes`, for an integer type.
    pub fn to_integer(self, bytes: &[u8]) -> i128 {
        let unused = 64 - 8 * self.size;
        match self.kind {
            Kind::Signed => ((self.bits(bytes) << unused).cast_signed() >> unused).into(),
            _ => self.bits(bytes).into(),
        }
    }

    fn bits(self, bytes: &[u8]) -> u64 {
        if self.big_endian { unsigned(bytes.iter()) } else { unsigned(bytes.iter().rev()) }
    }
}

/// The number made of up to eight bytes, most significant first.
fn unsigned<'a>(bytes: impl Iterator<Item = &'a u8>) -> u64 {
    bytes.fold(0, |number, &byte| (number << 8) | u64::from(byte))
}
