//! The gate product and the pointwise stage, each alone.

use recurra::{Bias, Cell, Convention, SingleStep, StepInputs, StepOutputs};
use recurra_gpu::{GateProduct, Input, LstmGates, Output, Workspace};

use crate::harness::{assert_refused, modest_gpu};
use crate::support::{TOLERANCE, assert_close, noise};

#[test]
fn together_they_are_a_single_step_with_or_without_each_optional_part() {
    // These rows take several bands, and their gates several windows.
    let (Some(gpu), [rows, inputs, hidden]) = (modest_gpu(1 << 18), [1000, 7, 19]) else { return };
    let (values, workspace, cell) =
        (noise(40_000), &mut Workspace::new(&gpu).unwrap(), Cell::lstm().with_gate_clip(2.0));
    let (part, zeros) = (|start: usize, len: usize| &values[start..][..len], vec![0.0; rows * hidden]);
    let (w, r, b) = (part(1, 4 * hidden * inputs), part(2, 4 * hidden * hidden), part(3, 4 * hidden));
    let (x, h, c) = (part(4, rows * inputs), part(5, rows * hidden), part(6, rows * hidden));
    let (step, stage) = (
        SingleStep::new(cell, inputs, hidden).unwrap(),
        LstmGates::new(&gpu, cell, hidden, Convention::PyTorch).unwrap(),
    );
    for mix in 0..8 {
        let [b, h, c] = [(1, b), (2, h), (4, c)].map(|(bit, values)| (mix & bit != 0).then_some(values));
        let mut found = [4, 1, 1].map(|runs| vec![f32::NAN; rows * runs * hidden]);
        let (mut expected, [gates, h_new, c_new]) = (found.clone(), &mut found);
        let product = GateProduct::new(&gpu, 4 * hidden, w, Some(r), b).unwrap();
        product.run(rows, x.into(), h.map(Input::from), Output::Host(gates), workspace).unwrap();
        stage
            .run(rows, Input::Host(gates), c.map(Input::from), Output::Host(h_new), Output::Host(c_new), workspace)
            .unwrap();

        let ([gates, h_new, c_new], [hx, cx]) = (&mut expected, [h, c].map(|state| state.unwrap_or(&zeros)));
        let (bias_ih, bias_hh) = (b.map_or(Bias::ZERO, Bias::vector), Bias::ZERO);
        let given = StepInputs { input: x, hx, cx: Some(cx), weight_ih: w, weight_hh: r, bias_ih, bias_hh };
        let results = StepOutputs { h_new, c_new: Some(c_new), gates: Some(gates) };
        step.run(rows, &given, results, &mut vec![0.0; step.workspace_len(rows)]).unwrap();
        for (found, expected) in found.iter().zip(expected) {
            assert_close(found, &Vec::from_iter(expected.into_iter().map(f64::from)), TOLERANCE, mix);
        }
    }
}

#[test]
fn the_stage_follows_the_order_of_its_convention() {
    let Some(gpu) = modest_gpu(1 << 18) else { return };
    // i = 1, f = 0, g = -1 and o = 1/2.
    for (order, gates) in
        [(Convention::PyTorch, [30.0, -30.0, -20.0, 0.0]), (Convention::Onnx, [30.0, 0.0, -30.0, -20.0])]
    {
        let (stage, mut h, mut c) = (LstmGates::new(&gpu, Cell::lstm(), 1, order).unwrap(), [0.0], [0.0]);
        let (cell, workspace) = (Some(Input::Host(&[5.0])), &mut Workspace::new(&gpu).unwrap());
        stage.run(1, Input::Host(&gates), cell, Output::Host(&mut h), Output::Host(&mut c), workspace).unwrap();
        assert_close(&[h[0], c[0]], &[-0.5 * 1.0_f64.tanh(), -1.0], TOLERANCE, order);
    }
}

#[test]
fn wrong_shapes_are_errors() {
    let Some(gpu) = modest_gpu(1 << 18) else { return };
    assert_refused(GateProduct::new(&gpu, 4, &[0.0; 7], None, None), &["input matrix", "4 rows"]);
    assert_refused(GateProduct::new(&gpu, 0, &[0.0; 7], None, None), &["0 rows"]);
    assert_refused(GateProduct::new(&gpu, 4, &[0.0; 8], None, Some(&[0.0; 3])), &["bias"]);
    assert_refused(LstmGates::new(&gpu, Cell::gru(), 2, Convention::Onnx), &["LSTM"]);
    assert_refused(LstmGates::new(&gpu, Cell::lstm(), 0, Convention::Onnx), &["hidden size"]);
    let (product, workspace) =
        (GateProduct::new(&gpu, 4, &[0.0; 8], None, None).unwrap(), &mut Workspace::new(&gpu).unwrap());
    let x = Input::Host(&[0.0; 2]);
    assert_refused(product.run(1, x, Some(x), Output::Host(&mut [0.0; 4]), workspace), &["no recurrent matrix"]);
    assert_refused(product.run(1, x, None, Output::Host(&mut [0.0; 5]), workspace), &["gates", "5"]);
}
