//! A batch of sequences: its values, their layout, and which of them are real.

use std::fmt;

use crate::batch::element::{Content, Element, TypedSlice};
use crate::batch::offsets::TokenOffsets;
use crate::batch::packed_sequence::Packing;
use crate::error::{Error, Result, check_len};
use crate::spec::stack::Spec;
use crate::weights::packed::Rnn;

/// A borrowed batch of input. It is checked when it is run.
///
/// A *token* is one step of one row. Masks, resets, attention and output have one entry for each token, in the order
/// that the input has them when it has no strides. A token is *real* unless a length or a mask makes it padding.
/// Padding is never read, so it may hold anything, and the state passes over it unchanged.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub(crate) input: TypedSlice<'a>,
    layout: BatchLayout<'a>,
    strides: Option<[usize; 2]>,
    lengths: Option<&'a [usize]>,
    pub(crate) mask: Option<&'a [bool]>,
    pub(crate) resets: Option<&'a [bool]>,
    pub(crate) attention: Option<TypedSlice<'a>>,
    pub(crate) state_rows: Option<&'a [usize]>,
}

#[derive(Clone, Copy, Debug)]
enum BatchLayout<'a> {
    Padded { steps: usize, rows: usize, batch_first: bool },
    Packed(&'a Packing),
    Concatenated(&'a [usize]),
}

impl<'a> Batch<'a> {
    fn new<E: Element>(input: &'a [E], layout: BatchLayout<'a>) -> Self {
        Self {
            input: E::erase(input),
            layout,
            strides: None,
            lengths: None,
            mask: None,
            resets: None,
            attention: None,
            state_rows: None,
        }
    }

    /// Input of shape `[steps, rows, I]`.
    pub fn time_major(input: &'a [impl Element], steps: usize, rows: usize) -> Self {
        Self::new(input, BatchLayout::Padded { steps, rows, batch_first: false })
    }

    /// Input of shape `[rows, steps, I]`.
    pub fn batch_first(input: &'a [impl Element], rows: usize, steps: usize) -> Self {
        Self::new(input, BatchLayout::Padded { steps, rows, batch_first: true })
    }

    /// Input of shape `[tokens, I]`, as in PyTorch's `PackedSequence`. Pass its `sorted_indices`, if it has them, to
    /// [`Batch::with_state_rows`].
    pub fn packed(input: &'a [impl Element], packing: &'a Packing) -> Self {
        Self::new(input, BatchLayout::Packed(packing))
    }

    /// Input of shape `[tokens, I]` in which row `n` is tokens `offsets[n]..offsets[n + 1]`, as in Paddle.
    pub fn concatenated(input: &'a [impl Element], offsets: &'a [usize]) -> Self {
        Self::new(input, BatchLayout::Concatenated(offsets))
    }

    /// Has the token of step `t` and row `n` start at `input[t * step + n * row]`, in a padded layout.
    #[must_use]
    pub fn with_strides(self, step: usize, row: usize) -> Self {
        Self { strides: Some([step, row]), ..self }
    }

    /// Makes all but the first `lengths[n]` tokens of row `n` padding, in a padded layout. Lengths may be in any order,
    /// and zero.
    #[must_use]
    pub fn with_lengths(self, lengths: &'a [usize]) -> Self {
        Self { lengths: Some(lengths), ..self }
    }

    /// Makes the tokens whose flag is `false` padding.
    #[must_use]
    pub fn with_mask(self, mask: &'a [bool]) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// Starts a new episode at each real token whose flag is `true`. No state passes between that token and the earlier
    /// ones, in either direction: a zero state takes its place.
    #[must_use]
    pub fn with_resets(self, resets: &'a [bool]) -> Self {
        Self { resets: Some(resets), ..self }
    }

    /// Gives each token the attention that an AUGRU needs. All layers and directions use it.
    #[must_use]
    pub fn with_attention<E: Element>(self, attention: &'a [E]) -> Self {
        Self { attention: Some(E::erase(attention)), ..self }
    }

    /// Has row `n` of the batch use row `state_rows[n]` of the initial and final states. No row may be named twice. A
    /// [`State`](crate::State) may then have more rows than the batch, and the others are left as they are.
    #[must_use]
    pub fn with_state_rows(self, state_rows: &'a [usize]) -> Self {
        Self { state_rows: Some(state_rows), ..self }
    }

    /// Checks all but the types and the state rows.
    #[inline]
    pub(crate) fn check(&self, spec: &Spec) -> Result<Extent> {
        self.check_for(spec, self.input.len())
    }

    /// Likewise, if its input has `len` values.
    pub(crate) fn check_for(&self, spec: &Spec, len: usize) -> Result<Extent> {
        let extent = self.extent()?;
        self.check_array("the input", len, spec.input_size(), self.strides)?;
        if let Some(lengths) = self.lengths {
            self.grid("a list of lengths")?;
            check_len("the lengths", &[extent.rows], lengths.len())?;
            if let Some(row) = lengths.iter().position(|&length| length > extent.steps) {
                let expected = format!("0 to {}, the number of steps", extent.steps);
                return Err(Error::invalid(format_args!("the length of row {row}"), expected, lengths[row]));
            }
        }
        for (what, len) in [
            ("the mask", self.mask.map(<[_]>::len)),
            ("the resets", self.resets.map(<[_]>::len)),
            ("the attention", self.attention.map(TypedSlice::len)),
        ] {
            len.map_or(Ok(()), |len| self.check_array(what, len, 1, None))?;
        }
        match (spec.cell().kind().has_attention(), self.attention) {
            (true, None) => {
                Err(Error::invalid("the attention", "a value for each token, as the cell is an AUGRU", "none"))
            }
            (_, Some(_)) => spec.cell().check_attention("attention").map(|()| extent),
            _ => Ok(extent),
        }
    }

    /// Checks the types of its arrays, and returns the input.
    #[inline]
    pub(crate) fn input_for(&self, rnn: &'a Rnn) -> Result<TypedSlice<'a>> {
        self.attention.map(|values| values.checked("the attention", Content::Attention, rnn)).transpose()?;
        self.input.checked("the input", Content::Data, rnn)
    }

    fn extent(&self) -> Result<Extent> {
        match self.layout {
            BatchLayout::Padded { steps, rows, .. } => Ok(Extent::padded(steps, rows)),
            BatchLayout::Packed(packing) => {
                Ok(Extent { steps: packing.steps(), rows: packing.rows(), tokens: packing.tokens() })
            }
            BatchLayout::Concatenated([]) => Err(Error::invalid("the offsets", "one more than there are rows", "none")),
            BatchLayout::Concatenated([first @ (1..), ..]) => Err(Error::invalid("offsets[0]", 0, first)),
            BatchLayout::Concatenated(offsets) => {
                let (mut steps, rows) = (0, offsets.len() - 1);
                for (row, &[start, end]) in offsets.array_windows().enumerate() {
                    if end < start {
                        return Err(Error::invalid(format!("offsets[{}]", row + 1), format!("at least {start}"), end));
                    }
                    steps = steps.max(end - start);
                }
                Ok(Extent { steps, rows, tokens: offsets[rows] })
            }
        }
    }

    /// The steps and rows of a padded layout, which `option` needs.
    pub(crate) fn grid(&self, option: &str) -> Result<[usize; 2]> {
        match self.layout {
            BatchLayout::Padded { steps, rows, .. } => Ok([steps, rows]),
            _ => Err(Error::unsupported(option, "packed and concatenated batches have no padding")),
        }
    }

    /// Checks that `len` values hold a token of `width` for each of the batch's.
    #[inline]
    pub(crate) fn check_array(&self, what: &str, len: usize, width: usize, strides: Option<[usize; 2]>) -> Result<()> {
        let Some([step, row]) = strides else {
            return match self.layout {
                BatchLayout::Padded { steps, rows, batch_first: false } => check_len(what, &[steps, rows, width], len),
                BatchLayout::Padded { steps, rows, batch_first: true } => check_len(what, &[rows, steps, width], len),
                BatchLayout::Packed(packing) => check_len(what, &[packing.tokens(), width], len),
                BatchLayout::Concatenated(offsets) => check_len(what, &[offsets[offsets.len() - 1], width], len),
            };
        };
        let [steps @ (1..), rows @ (1..)] = self.grid("a stride")? else { return Ok(()) };
        let needed = step.saturating_mul(steps - 1).saturating_add(row.saturating_mul(rows - 1)).saturating_add(width);
        if len < needed {
            let expected =
                format!("at least {needed} values, for {steps} steps {step} apart and {rows} rows {row} apart");
            return Err(Error::invalid(what, expected, len));
        }
        Ok(())
    }

    /// [`Batch::check_array`] for an array that may be left out.
    #[inline]
    pub(crate) fn check_optional(
        &self,
        what: &str,
        len: Option<usize>,
        width: usize,
        strides: Option<[usize; 2]>,
    ) -> Result<()> {
        match (len, strides) {
            (Some(len), _) => self.check_array(what, len, width, strides),
            (None, Some(_)) => Err(Error::invalid(what, "a slice, as it has strides", "none")),
            (None, None) => Ok(()),
        }
    }

    /// Also checks that its tokens do not overlap: each axis must step over all that the finer one covers.
    #[inline]
    pub(crate) fn check_writable(
        &self,
        what: &str,
        len: Option<usize>,
        width: usize,
        strides: Option<[usize; 2]>,
    ) -> Result<()> {
        self.check_optional(what, len, width, strides)?;
        let Some([step, row]) = strides else { return Ok(()) };
        let [steps, rows] = self.grid("a stride")?;
        let mut axes = [(step, steps), (row, rows)];
        axes.sort_unstable();
        let mut covered = width;
        for (stride, size) in axes.into_iter().filter(|&(_, size)| size > 1 && steps.min(rows) > 0) {
            if stride < covered {
                let expected = format!("strides that keep {steps} steps and {rows} rows of {width} values apart");
                return Err(Error::invalid(what, expected, format!("strides {step} and {row}")));
            }
            covered += stride * (size - 1);
        }
        Ok(())
    }

    /// The places in a checked array of tokens of `width`.
    pub(crate) fn places(&self, width: usize, strides: Option<[usize; 2]>) -> TokenOffsets<'a> {
        match (self.layout, strides) {
            (BatchLayout::Padded { .. }, Some([step, row])) => TokenOffsets::Grid { step, row },
            // A product overflows only if the other size is zero, and then there are no tokens.
            (BatchLayout::Padded { steps, batch_first: true, .. }, _) => {
                TokenOffsets::Grid { step: width, row: steps.wrapping_mul(width) }
            }
            (BatchLayout::Padded { rows, .. }, _) => TokenOffsets::Grid { step: rows.wrapping_mul(width), row: width },
            (BatchLayout::Packed(packing), _) => TokenOffsets::Packed { starts: &packing.starts, width },
            (BatchLayout::Concatenated(offsets), _) => TokenOffsets::Concatenated { offsets, width },
        }
    }

    pub(crate) fn input_places(&self, width: usize) -> TokenOffsets<'a> {
        self.places(width, self.strides)
    }

    /// The tokens that `row` has in the layout, padding included.
    #[inline]
    pub(crate) fn span(&self, row: usize) -> usize {
        match self.layout {
            BatchLayout::Padded { steps, .. } => steps,
            BatchLayout::Packed(packing) => packing.length(row),
            BatchLayout::Concatenated(offsets) => offsets[row + 1] - offsets[row],
        }
    }

    /// The length that `row` was given, if any.
    #[inline]
    pub(crate) fn length(&self, row: usize) -> Option<usize> {
        self.lengths.map(|lengths| lengths[row])
    }

    /// Whether the input holds nothing but its tokens.
    pub(crate) fn is_dense(&self) -> bool {
        self.strides.is_none()
    }

    /// Whether all rows are equally long, with no padding and no resets.
    pub(crate) fn is_regular(&self) -> bool {
        matches!(self.layout, BatchLayout::Padded { .. })
            && self.lengths.is_none()
            && self.mask.or(self.resets).is_none()
    }
}

/// What the output holds at tokens that are padding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// Zeros, as in PyTorch and ONNX.
    #[default]
    Zero,
    /// Each direction's current `h`, as in Keras: its last output, or its initial state before there is one.
    Hold,
}

/// The size of a batch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Extent {
    /// Of its longest row.
    pub(crate) steps: usize,
    pub(crate) rows: usize,
    /// Padding included.
    pub(crate) tokens: usize,
}

impl Extent {
    pub(crate) fn padded(steps: usize, rows: usize) -> Self {
        Self { steps, rows, tokens: steps.saturating_mul(rows) }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} steps and {} rows ({} tokens)", self.steps, self.rows, self.tokens)
    }
}
