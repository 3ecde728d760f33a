//! A small stage's step, as a list of calls that is worked out once and then played at every step.
//!
//! Cutting a product into tiles takes as long as a tiny layer's whole step. This spares that to the cells and options
//! that have no [fused](crate::fused) kernel, and compiles no kernel of its own.

use crate::gates::{GateArgs, Operands};
use crate::product::Product;
use crate::stage::Stage;
use crate::strided::Strided;
use crate::tile::TileArgs;
use crate::vector::Entry;

const MAX_TILES: usize = 6;
/// Words of weights up to which a step is short enough to gain, and gains little by walking them in alternate directions.
const MAX_WEIGHTS: usize = 1 << 14;

pub(crate) struct Script {
    tiles: [Option<(Entry<TileArgs>, TileArgs)>; MAX_TILES],
    kernel: Entry<GateArgs>,
    /// Those of the next step.
    gates: GateArgs,
    /// Rows from one step's result to the next's: none, if it is scratch.
    result_rows: usize,
}

impl Script {
    /// Whether a stage is small enough, and each of its tiles takes all `rows` rows of the operand.
    pub(crate) fn suits(stage: &Stage, rows: usize) -> bool {
        let (matrix, columns) = (&stage.recurrent, stage.columns());
        let tiles = matrix.tiles.for_width(columns.width);
        matrix.len() <= MAX_WEIGHTS
            && rows <= tiles.max_rows
            && columns.vectors() <= (MAX_TILES - 1) * tiles.max_panels(rows) * columns.width
            && columns.granules() <= stage.tile_granules(rows)
    }

    /// For a stage that it [suits](Script::suits). `operands` are those of the first step, with the hoisted input, and
    /// with scratch for the recurrent product.
    pub(crate) fn new(
        stage: &Stage,
        packed: &[f32],
        (kernel, mut operands): (Entry<GateArgs>, Operands),
        rows: usize,
        result_rows: usize,
    ) -> Self {
        let (blocks, mut tiles, mut count) = (stage.columns().blocks, [None; MAX_TILES], 0);
        operands.recurrent.stride = stage.columns().span(blocks);
        let product = Product { a: Strided::UNUSED, c: operands.recurrent, rows, resume: false, backwards: false };
        product.for_each_tile(&stage.recurrent, packed, 0..blocks, |tile, args: &TileArgs| {
            tiles[count] = Some((tile, *args));
            count += 1;
        });
        Self {
            tiles,
            kernel,
            gates: GateArgs { operands, rows, blocks, options: &raw const stage.options },
            result_rows,
        }
    }

    /// Takes the next step from `hidden`, and returns its result.
    ///
    /// # Safety
    /// As for [`Stage::step`]. The stage and its weights must still live, and the operands must have another step.
    #[inline(always)]
    pub(crate) unsafe fn play(&mut self, operand: Strided, hidden: Strided) -> Strided {
        for (tile, args) in self.tiles.iter_mut().map_while(Option::as_mut) {
            args.a = operand;
            // SAFETY: the caller's promise.
            unsafe { tile(args) };
        }
        self.gates.operands.hidden = hidden;
        // SAFETY: the caller's promise, and the tiles have filled the recurrent product.
        unsafe { (self.kernel)(&self.gates) };

        let GateArgs { operands: Operands { input, result, attention, records, .. }, rows, .. } = &mut self.gates;
        (*input, *attention, *records) = (input.at(*rows, 0), attention.at(*rows, 0), records.at(*rows, 0));
        std::mem::replace(result, result.at(self.result_rows, 0))
    }
}
