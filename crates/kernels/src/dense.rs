//! A dense layer, on the same products and activations as the cells.

use std::mem::MaybeUninit;

use recurra_cells::{Activation, Linear, Options};

use crate::arithmetic::Arithmetic;
use crate::buffer::{Buffer, OutOfMemory};
use crate::float_mode::FlushSubnormals;
use crate::gates::{GateArgs, Operands};
use crate::isa::Target;
use crate::matrix::Room;
use crate::plain::Plain;
use crate::product::{Product, Shares};
use crate::stage::Stage;
use crate::strided::{Strided, assert_holds};

/// Values in a tile, which lives on the stack.
const TILE: usize = 3072;

#[repr(align(64))]
struct Tile(MaybeUninit<[f32; TILE]>);

/// `y = activation(bias + W x)`, packed for one instruction set.
pub struct PackedDense {
    stage: Stage,
    packed: Buffer,
}

impl PackedDense {
    /// Packs `weights` of `[outputs, inputs]`, and a `bias` of `[outputs]` or none.
    ///
    /// # Panics
    /// If a size is zero, or a slice is too short.
    pub fn new(
        target: Target,
        [inputs, outputs]: [usize; 2],
        weights: &[f32],
        bias: Option<&[f32]>,
        activation: Activation,
    ) -> Result<Self, OutOfMemory> {
        assert!(inputs > 0 && outputs > 0, "a size is zero");
        let (options, mut room) = (Options { candidate: activation, ..Options::STANDARD }, Room::default());
        let stage = Stage::linear::<Linear>(target, Arithmetic::F32, [inputs, outputs], options, &mut room);
        let mut packed = Buffer::zeroed(room.packed)?;
        Plain::dense(false).pack(&stage.recurrent, &mut packed, weights);
        if let Some(bias) = bias {
            Plain::dense(true).pack(&stage.recurrent, &mut packed, bias);
        }
        Ok(Self { stage, packed })
    }

    /// Values in a row of input.
    pub fn inputs(&self) -> usize {
        self.stage.recurrent.depth
    }

    /// Values in a row of output.
    pub fn outputs(&self) -> usize {
        self.stage.columns().units
    }

    /// Its activation.
    pub fn activation(&self) -> Activation {
        self.stage.options.candidate
    }

    /// Writes the `weights` and the `bias` that it was made from.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn unpack(&self, weights: &mut [f32], bias: &mut [f32]) {
        let matrix = &self.stage.recurrent;
        for (plain, values) in [(Plain::dense(false), weights), (Plain::dense(true), bias)] {
            plain.check(matrix, &self.packed, values);
            // SAFETY: the slices were checked.
            unsafe { plain.unpack(matrix, 0..matrix.columns.blocks, &self.packed, Strided::writing(values, 0), false) };
        }
    }

    /// Applies the layer to `rows` dense rows.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn run(&self, rows: usize, input: &[f32], output: &mut [f32]) {
        assert_holds(input, rows, self.inputs(), self.inputs());
        assert_holds(output, rows, self.outputs(), self.outputs());
        if rows == 0 {
            return;
        }
        let _mode = FlushSubnormals::new();
        let (input, output) = (Strided::reading(input, self.inputs()), Strided::writing(output, self.outputs()));
        let columns = self.stage.columns();
        let granule = columns.span(columns.granule);
        for band in Shares::new(rows, TILE / granule).iter() {
            let shares = Shares::new(columns.granules(), TILE / (granule * band.len()));
            for blocks in shares.iter().map(|granules| columns.blocks_of(granules)) {
                // SAFETY: the band is within the rows, and the shares are cut to fit a tile.
                unsafe { self.tile(input.at(band.start, 0), output.at(band.start, 0), band.len(), blocks) };
            }
        }
    }

    /// # Safety
    /// `input` and `output` must have `rows` rows. `blocks` must be whole granules whose `rows` rows fit a tile.
    unsafe fn tile(&self, input: Strided, output: Strided, rows: usize, blocks: std::ops::Range<usize>) {
        let Stage { recurrent: matrix, kernel, options, .. } = &self.stage;
        let mut tiles = [const { Tile(MaybeUninit::uninit()) }; 2];
        let stride = matrix.columns.span(blocks.len());
        let [sums, result] = tiles.each_mut().map(|tile| Strided { start: tile.0.as_mut_ptr().cast(), stride });
        let first = matrix.columns.span(blocks.start);
        let width = stride.min(self.outputs() - first);
        // SAFETY: the product fills the first tile, and the kernel the second, before each is read.
        unsafe {
            Product { a: input, c: sums, rows, resume: false, backwards: false }.run(
                matrix,
                &self.packed,
                blocks.clone(),
            );
            let operands = Operands { recurrent: sums, result, ..Operands::UNUSED };
            kernel(&GateArgs { operands, rows, blocks: blocks.len(), options });
            for row in 0..rows {
                let (from, to) = (result.at(row, 0).start, output.at(row, first).start);
                // One output is the head of every amp model, and not worth a call.
                if width == 1 { to.write(from.read()) } else { to.copy_from_nonoverlapping(from, width) }
            }
        }
    }
}
