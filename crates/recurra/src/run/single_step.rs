//! One step of a cell on your own weights, as they are.

use std::fmt;

use recurra_cells::CellKind;
use recurra_kernels::{self as kernels, AffineOperands, Isa, Rows, StepResults, Team};

use crate::error::{Error, Result, check_len, volume};
use crate::spec::cell::Cell;
use crate::spec::isa::{default_isa, target};
use crate::weights::convention::Convention;

/// One step of an LSTM, a GRU or an RNN on borrowed, row-major weights, for frameworks that own their time loop. It has
/// the contract of MegEngine's `LSTMCell`, and the gate order of PyTorch's cells: i f g o, or r z n.
///
/// Nothing is packed or kept, and a call allocates nothing. Its sums run in another order than an
/// [`Rnn`](crate::Rnn)'s, so the last bits differ. Weights that serve more than a few steps are faster packed.
///
/// ```
/// use recurra::{Bias, Cell, SingleStep, StepInputs, StepOutputs};
///
/// let (rows, inputs, hidden) = (2, 3, 5);
/// let step = SingleStep::new(Cell::lstm(), inputs, hidden)?;
/// let mut workspace = vec![0.0; step.workspace_len(rows)];
///
/// let (mut h_new, mut c_new, mut gates) = ([0.0; 2 * 5], [0.0; 2 * 5], [0.0; 2 * 20]);
/// let given = StepInputs {
///     input: &[1.0; 2 * 3],
///     hx: &[0.0; 2 * 5],
///     cx: Some(&[0.0; 2 * 5]),
///     weight_ih: &[0.5; 20 * 3],
///     weight_hh: &[0.5; 20 * 5],
///     bias_ih: Bias::vector(&[0.25; 20]),
///     bias_hh: Bias::ZERO,
/// };
/// let results = StepOutputs { h_new: &mut h_new, c_new: Some(&mut c_new), gates: Some(&mut gates) };
/// step.run(rows, &given, results, &mut workspace)?;
/// assert_eq!(gates, [1.75; 2 * 20]);
/// # Ok::<(), recurra::Error>(())
/// ```
#[derive(Clone)]
pub struct SingleStep {
    kernels: kernels::SingleStep,
    cell: Cell,
    input_size: usize,
    hidden_size: usize,
    hx_size: usize,
}

/// What a [`SingleStep`] reads. `N` is its rows.
#[derive(Clone, Copy, Debug)]
pub struct StepInputs<'a> {
    /// `[N, I]`.
    pub input: &'a [f32],
    /// `[N, H]`, or of [another width](SingleStep::with_hx_size).
    pub hx: &'a [f32],
    /// `[N, H]` for an LSTM, and otherwise `None`.
    pub cx: Option<&'a [f32]>,
    /// `[G H, I]`.
    pub weight_ih: &'a [f32],
    /// `G H` rows of the width of `hx`.
    pub weight_hh: &'a [f32],
    /// Added to the product of `input`.
    pub bias_ih: Bias<'a>,
    /// Added to the product of `hx`.
    pub bias_hh: Bias<'a>,
}

/// What a [`SingleStep`] writes.
#[derive(Debug)]
pub struct StepOutputs<'a> {
    /// `[N, H]`.
    pub h_new: &'a mut [f32],
    /// `[N, H]` for an LSTM, and otherwise `None`.
    pub c_new: Option<&'a mut [f32]>,
    /// `[N, G, H]`, if it is wanted: what each gate's activation is given, with both products and both biases, in the
    /// order of the weights. That of a GRU's candidate has been through the reset gate.
    pub gates: Option<&'a mut [f32]>,
}

/// A bias of any shape that broadcasts to `[N, G H]`.
#[derive(Clone, Copy, Debug)]
pub struct Bias<'a> {
    values: &'a [f32],
    shape: Option<&'a [usize]>,
}

impl<'a> Bias<'a> {
    /// No bias.
    pub const ZERO: Self = Self::new(&[0.0], &[]);

    /// A bias of `shape`, such as `[1, G H]` or `[N, G H]`.
    pub const fn new(values: &'a [f32], shape: &'a [usize]) -> Self {
        Self { values, shape: Some(shape) }
    }

    /// A bias of one axis.
    pub const fn vector(values: &'a [f32]) -> Self {
        Self { values, shape: None }
    }

    /// A row for each row of `[rows, width]`. One that lacks the columns is spread over `room`.
    fn rows<'r>(self, name: &str, [rows, width]: [usize; 2], room: &'r mut [f32]) -> Result<Rows<'r>>
    where
        'a: 'r,
    {
        let vector = [self.values.len()];
        let shape = self.shape.unwrap_or(&vector);
        let Some([own_rows, columns]) = as_matrix(shape, [rows, width]) else {
            return Err(Error::invalid(
                name,
                format_args!("a shape that broadcasts to [{rows}, {width}]"),
                format_args!("{shape:?}"),
            ));
        };
        check_len(name, shape, self.values.len())?;
        let stride = if own_rows == 1 { 0 } else { width };
        if columns == width {
            return Ok(Rows::new(self.values, stride));
        }
        room.chunks_exact_mut(width).zip(self.values).for_each(|(row, &value)| row.fill(value));
        Ok(Rows::new(room, stride))
    }
}

/// The rows and columns of a shape, if it broadcasts to `whole`.
fn as_matrix(shape: &[usize], whole: [usize; 2]) -> Option<[usize; 2]> {
    let matrix = match *shape {
        [] => [1, 1],
        [columns] => [1, columns],
        [rows, columns] => [rows, columns],
        _ => return None,
    };
    matrix.iter().zip(whole).all(|(&size, whole)| size == 1 || size == whole).then_some(matrix)
}

impl SingleStep {
    /// A step of `cell`, on the [`default_isa`].
    ///
    /// # Errors
    /// If a size is zero, or the cell has peepholes or attention.
    pub fn new(cell: Cell, input_size: usize, hidden_size: usize) -> Result<Self> {
        Self::with_isa(cell, input_size, hidden_size, default_isa()?)
    }

    /// A step on `isa`.
    ///
    /// # Errors
    /// As for [`SingleStep::new`], or if this CPU lacks `isa`.
    pub fn with_isa(cell: Cell, input_size: usize, hidden_size: usize, isa: Isa) -> Result<Self> {
        cell.check()?;
        if cell.has_peepholes() || cell.kind().has_attention() {
            return Err(Error::unsupported(
                "a single step with peepholes or attention",
                "it takes neither, but an Rnn does",
            ));
        }
        if input_size == 0 || hidden_size == 0 || isize::try_from(volume(&[hidden_size, 16, size_of::<f32>()])).is_err()
        {
            let found = format_args!("an input size of {input_size} and a hidden size of {hidden_size}");
            return Err(Error::invalid("the sizes of a step", "at least 1, and small enough for memory", found));
        }
        let places = Convention::PyTorch.gate_places(cell.kind());
        let kernels = kernels::SingleStep::new(target(isa)?, cell.kind(), cell.options, hidden_size, places);
        Ok(Self { kernels, cell, input_size, hidden_size, hx_size: hidden_size })
    }

    /// Takes an `hx` of another width than `H`, as in an attention decoder, whose `hx` is `h` and the context.
    ///
    /// # Errors
    /// If `size` is zero, or the cell is not an LSTM.
    pub fn with_hx_size(self, size: usize) -> Result<Self> {
        if size != self.hidden_size && self.cell.kind() != CellKind::Lstm {
            return Err(Error::unsupported(
                format_args!("an hx of another size in a {}", self.cell),
                "only an LSTM takes one",
            ));
        }
        if size == 0 {
            Err(Error::invalid("the size of hx", "at least 1", size))
        } else {
            Ok(Self { hx_size: size, ..self })
        }
    }

    /// `G H`.
    fn outputs(&self) -> usize {
        self.cell.kind().gates() * self.hidden_size
    }

    /// The values that the workspace needs for up to `rows` rows. It may have any alignment and any contents.
    pub fn workspace_len(&self, rows: usize) -> usize {
        self.kernels.scratch_len(rows).saturating_add(volume(&[2, rows, self.outputs()]))
    }

    /// Whether the kernels read biases of these shapes where they lie, as they do any with a value for each gate:
    /// `[G H]`, `[1, G H]` and `[N, G H]`. Others that broadcast are first spread over the workspace.
    pub fn is_optimized(&self, rows: usize, bias_ih: &[usize], bias_hh: &[usize]) -> bool {
        let whole = [rows, self.outputs()];
        [bias_ih, bias_hh].iter().all(|shape| as_matrix(shape, whole).is_some_and(|[_, columns]| columns == whole[1]))
    }

    /// Takes `rows` rows through the step.
    ///
    /// # Errors
    /// If a slice has the wrong size, or the workspace is too short. No output has then been written.
    pub fn run(&self, rows: usize, inputs: &StepInputs, outputs: StepOutputs, workspace: &mut [f32]) -> Result<()> {
        let (StepOutputs { h_new, c_new, gates }, width, state) = (outputs, self.outputs(), [rows, self.hidden_size]);
        check_len("input", &[rows, self.input_size], inputs.input.len())?;
        check_len("hx", &[rows, self.hx_size], inputs.hx.len())?;
        check_len("weight_ih", &[width, self.input_size], inputs.weight_ih.len())?;
        check_len("weight_hh", &[width, self.hx_size], inputs.weight_hh.len())?;
        check_len("h_new", &state, h_new.len())?;
        gates.iter().try_for_each(|gates| check_len("gates", &[rows, width], gates.len()))?;
        for (name, values) in [("cx", inputs.cx), ("c_new", c_new.as_deref())] {
            match (values, self.cell.kind().has_cell_state()) {
                (Some(values), true) => check_len(name, &state, values.len())?,
                (None, false) => {}
                (None, true) => return Err(Error::invalid(name, "a cell state, as this is an LSTM", "none")),
                (Some(_), false) => {
                    return Err(Error::unsupported(name, format_args!("a {} has no cell state", self.cell)));
                }
            }
        }
        if workspace.len() < self.workspace_len(rows) {
            return Err(Error::invalid(
                "the workspace",
                format_args!("at least {} values", self.workspace_len(rows)),
                workspace.len(),
            ));
        }

        let (first, rest) = workspace.split_at_mut(rows * width);
        let (second, scratch) = rest.split_at_mut(rows * width);
        let (bias_ih, bias_hh) = (
            inputs.bias_ih.rows("bias_ih", [rows, width], first)?,
            inputs.bias_hh.rows("bias_hh", [rows, width], second)?,
        );
        if rows == 0 {
            return Ok(());
        }
        let sides = [
            AffineOperands { values: inputs.input, depth: self.input_size, weights: inputs.weight_ih, bias: bias_ih },
            AffineOperands { values: inputs.hx, depth: self.hx_size, weights: inputs.weight_hh, bias: bias_hh },
        ];
        self.kernels.run(
            rows,
            sides,
            StepResults { hidden: h_new, cell: inputs.cx.zip(c_new), arguments: gates, records: None },
            scratch,
            &mut { Team::ALONE },
        );
        Ok(())
    }
}

impl fmt::Debug for SingleStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut step = f.debug_struct("SingleStep");
        step.field("cell", &self.cell).field("input_size", &self.input_size).field("hidden_size", &self.hidden_size);
        step.field("hx_size", &self.hx_size).finish()
    }
}
