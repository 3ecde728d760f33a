//! The two halves of an LSTM's step, each callable alone, as clDNN's `lstm_gemm` and `lstm_elt` are.

use recurra::{Cell, CellKind, Convention, Spec, backend};
use wgpu::{BindGroup, ComputePipeline};

use crate::array::{Input, Output, check_apart};
use crate::device::{Gpu, Group};
use crate::driver::{ARENA, Mode, Transfer};
use crate::error::{Result, invalid, unsupported};
use crate::geometry::{DeviceMatrix, Geometry};
use crate::kernel::{DispatchParameters, Program, pointwise_source, product_source};
use crate::workspace::{Dispatches, ENTRIES, TokenEntry, Workspace};

/// The threads in a workgroup of the pointwise kernel.
const UNITS: usize = 64;

/// `W x (+ R h) (+ b)` for one step, with its weights on a [`Gpu`].
#[derive(Clone, Debug)]
pub struct GateProduct {
    gpu: Gpu,
    outputs: usize,
    /// The depth, the kernel and the weights of `W`, and then of any `R`.
    sides: Vec<(usize, ComputePipeline, BindGroup)>,
}

impl GateProduct {
    /// Takes row-major matrices of `outputs` rows each. The gates come out in the order of those rows.
    ///
    /// # Errors
    /// If a matrix is not whole rows, the bias has another length, or the device cannot hold them.
    pub fn new(
        gpu: &Gpu,
        outputs: usize,
        input: &[f32],
        recurrent: Option<&[f32]>,
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        bias.map_or(Ok(()), |bias| backend::check_len("the bias", &[outputs], bias.len()))?;
        let side = |what: &str, weights: &[f32], bias: Option<&[f32]>, adds: bool| {
            if weights.is_empty() || !weights.len().is_multiple_of(outputs) {
                return invalid(
                    what,
                    format_args!("{outputs} rows of weights"),
                    format_args!("{} values", weights.len()),
                );
            }
            let matrix = DeviceMatrix { start: 0, columns: outputs, depth: weights.len() / outputs };
            matrix.check()?;
            let mut packed = vec![0; matrix.bytes(size_of::<f32>())];
            matrix.pack(&mut packed, bytemuck::cast_slice(weights), size_of::<f32>());
            let [matrices, vectors] = [gpu.upload(&packed)?, gpu.upload(bytemuck::cast_slice(bias.unwrap_or(&[0.0])))?];
            let pipeline =
                gpu.pipeline(&product_source(matrix, size_of::<f32>(), bias.is_some(), adds), "main", Group::Weights)?;
            let buffers = [matrices.as_entire_buffer_binding(), vectors.as_entire_buffer_binding()];
            Ok((matrix.depth, pipeline, gpu.bind(Group::Weights, buffers)))
        };
        let sides = gpu.scoped(|| {
            let second = recurrent.map(|weights| side("the recurrent matrix", weights, None, true));
            [side("the input matrix", input, bias, false)].into_iter().chain(second).collect()
        })?;
        Ok(Self { gpu: gpu.clone(), outputs, sides })
    }

    /// Writes `[rows, outputs]`. Without `hidden`, its term is left out.
    ///
    /// # Errors
    /// If an array has the wrong size or overlaps another, `hidden` has no matrix, or the device fails.
    pub fn run(
        &self,
        rows: usize,
        input: Input,
        hidden: Option<Input>,
        gates: Output,
        workspace: &mut Workspace,
    ) -> Result<()> {
        if hidden.is_some() && self.sides.len() == 1 {
            return unsupported("a hidden state", "the product has no recurrent matrix");
        }
        let given = [("the input", Some(input)), ("the hidden state", hidden)].into_iter().zip(&self.sides);
        let read = Vec::from_iter(given.filter_map(|((what, array), side)| Some((what, Some(array?), side.0))));
        by_rows(&self.gpu, rows, &read, vec![("the gates", gates, self.outputs)], workspace, |queue, rows, places| {
            for (&inputs, (_, pipeline, weights)) in places[..read.len()].iter().zip(&self.sides) {
                let grid = Program::Product.workgroups(self.outputs, rows);
                let parameters =
                    DispatchParameters { inputs, products: places[read.len()], ..DispatchParameters::one_step(rows) };
                queue.push(pipeline, weights, &parameters.words(), grid);
            }
        })
    }
}

/// An LSTM's pointwise stage: from the arguments of its gates, and `c`, to the new `h` and `c`.
#[derive(Clone, Debug)]
pub struct LstmGates {
    gpu: Gpu,
    hidden: usize,
    pipeline: ComputePipeline,
    no_weights: BindGroup,
}

impl LstmGates {
    /// For arguments whose gates are in the `order` of a convention.
    ///
    /// # Errors
    /// If `cell` is not an LSTM, has peepholes or is invalid.
    pub fn new(gpu: &Gpu, cell: Cell, hidden_size: usize, order: Convention) -> Result<Self> {
        if cell.kind() != CellKind::Lstm || cell.has_peepholes() {
            return unsupported(format_args!("the pointwise stage of {cell}"), "it takes an LSTM without peepholes");
        }
        let spec = Spec::premultiplied(cell, hidden_size);
        backend::check(&spec)?;
        let shape = backend::shapes(&spec, order).next().expect("a stack has a slot");
        let source = pointwise_source(&Geometry { shape, weight: size_of::<f32>() }, UNITS);
        let (pipeline, empty) = (gpu.pipeline(&source, "main", Group::Weights)?, gpu.storage(0)?);
        let no_weights =
            gpu.scoped(|| Ok(gpu.bind(Group::Weights, [(); 2].map(|()| empty.as_entire_buffer_binding()))))?;
        Ok(Self { gpu: gpu.clone(), hidden: hidden_size, pipeline, no_weights })
    }

    /// Takes `gates` of `[rows, 4, H]`, and writes the new `h` and `c`. Without `cell`, it starts from zeros.
    ///
    /// # Errors
    /// If an array has the wrong size, or overlaps another without being it, or the device fails.
    pub fn run(
        &self,
        rows: usize,
        gates: Input,
        cell: Option<Input>,
        new_hidden: Output,
        new_cell: Output,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let read = [("the gates", Some(gates), 4 * self.hidden), ("the cell state", cell, self.hidden)];
        let written =
            vec![("the new hidden state", new_hidden, self.hidden), ("the new cell state", new_cell, self.hidden)];
        by_rows(&self.gpu, rows, &read, written, workspace, |queue, rows, places| {
            let &[products, initial, outputs, carry] = places else { unreachable!("there are four arrays") };
            let parameters =
                DispatchParameters { products, initial, outputs, carry, ..DispatchParameters::one_step(rows) };
            queue.push(&self.pipeline, &self.no_weights, &parameters.words(), [self.hidden.div_ceil(UNITS), rows]);
        })
    }
}

/// Has `work` take bands of rows of some arrays, each with its name and width. It is given their places in the arena.
fn by_rows(
    gpu: &Gpu,
    rows: usize,
    read: &[(&str, Option<Input>, usize)],
    written: Vec<(&str, Output, usize)>,
    workspace: &mut Workspace,
    work: impl Fn(&mut Dispatches, usize, &[usize]),
) -> Result<()> {
    workspace.check(gpu)?;
    let results = written.iter().map(|(what, array, width)| (*what, Some(array.as_input()), *width));
    let arrays = Vec::from_iter(read.iter().copied().chain(results));
    for &(what, array, width) in &arrays {
        let Some(array) = array else { continue };
        backend::check_len(what, &[rows, width], array.checked_len(what, gpu)?)?;
    }
    // A band is read whole before it is written, so a result may be one of the operands.
    let named = Vec::from_iter(arrays.iter().map(|&(what, array, _)| (what, array)));
    check_apart(&named[..read.len()], &named[read.len()..], |_, _| true)?;
    let per_row: usize = arrays.iter().map(|&(.., width)| width).sum();
    let band = rows.min(ENTRIES).min(ARENA.min(gpu.window()) / per_row).max(1);
    let places = Vec::from_iter(
        arrays.iter().scan(0, |start, &(.., width)| Some(std::mem::replace(start, *start + band * width))),
    );

    let Workspace { queue, mirrors, staging, .. } = workspace;
    gpu.scoped(|| {
        queue.begin(band * per_row)?;
        let windows = arrays.iter().zip(&mut *mirrors).enumerate();
        let windows = windows.map(|(index, (array, mirror))| mirror.windows(gpu, array.1, index < read.len()));
        let windows = windows.collect::<Result<Vec<_>>>()?;
        queue.set_table(&Vec::from_iter((0..band).map(TokenEntry::row)));
        for first in (0..rows).step_by(band) {
            let rows = band.min(rows - first);
            let transfer = |queue: &mut Dispatches, index: usize, mode| {
                let (width, dense) = (arrays[index].2, places[index]);
                Transfer { entries: 0..rows, width, dense, base: first * width, scale: width }.run(
                    queue,
                    mode,
                    windows[index].as_deref(),
                );
            };
            (0..read.len()).for_each(|index| transfer(queue, index, Mode::Gather));
            work(queue, rows, &places);
            (read.len()..arrays.len()).for_each(|index| transfer(queue, index, Mode::Scatter));
        }
        queue.submit();
        Ok(())
    })?;
    written
        .into_iter()
        .zip(&mirrors[read.len()..])
        .try_for_each(|((_, array, _), mirror)| mirror.download(gpu, staging, array))
}
