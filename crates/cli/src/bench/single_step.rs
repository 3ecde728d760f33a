//! Timing a single step on weights that are not packed.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use recurra::{Bias, Cell, SingleStep, StepInputs, StepOutputs};

use super::cell::random;
use super::{Measurement, timer};

/// Every result is written, the gates too.
pub fn measure(cell: Cell, [rows, inputs, hidden]: [usize; 3], duration: Duration) -> Result<Measurement> {
    let step = SingleStep::new(cell, inputs, hidden)?;
    let (width, is_lstm, mut rng) = (cell.kind().gates() * hidden, cell.kind().has_cell_state(), Rng::with_seed(0));
    let mut array = |rows, columns| random::<f32>(&[rows, columns], &mut rng);
    let (cx, bias_ih, bias_hh) = (array(rows, hidden)?, array(1, width)?, array(1, width)?);
    let given = StepInputs {
        input: &array(rows, inputs)?,
        hx: &array(rows, hidden)?,
        cx: is_lstm.then_some(&cx),
        weight_ih: &array(width, inputs)?,
        weight_hh: &array(width, hidden)?,
        bias_ih: Bias::vector(&bias_ih),
        bias_hh: Bias::vector(&bias_hh),
    };
    let (mut h_new, mut c_new, mut gates) = (array(rows, hidden)?, array(rows, hidden)?, array(rows, width)?);
    let mut workspace = array(1, step.workspace_len(rows))?;
    let timing = timer::measure(duration, || {
        let outputs = StepOutputs { h_new: &mut h_new, c_new: is_lstm.then_some(&mut c_new), gates: Some(&mut gates) };
        step.run(rows, black_box(&given), black_box(outputs), &mut workspace)
    })?;
    let flops = 2.0 * rows as f64 * width as f64 * (inputs + hidden) as f64;
    Ok(Measurement { timing, flops, kernels: vec![format!("{} f32 unpacked", recurra::default_isa()?)], profile: None })
}
