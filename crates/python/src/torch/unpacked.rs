//! Short calls, which read a module's parameters where they lie.

use std::cell::RefCell;

use pyo3::prelude::*;
use recurra::Cell;
use recurra::backend::{self, LayerArrays, Team, UnpackedCall, UnpackedGradients};

use super::tensor::{Capsule, Loans, TorchTensor};
use super::threads;
use crate::error::{Result, wrong_value};

thread_local! {
    static SCRATCH: RefCell<Vec<f32>> = RefCell::default();
}

/// A stack of one direction. Its tensors are of `f32`, and only the sizes of the parameters are checked by their axes.
#[pyclass(frozen, module = "recurra._native")]
pub(crate) struct UnpackedStack {
    stack: backend::UnpackedStack,
    cell: Cell,
    input_size: usize,
    hidden_size: usize,
    layers: usize,
    has_bias: bool,
}

/// A call's steps and rows, its input, its resets, and the parameters as PyTorch lists them.
#[derive(FromPyObject)]
struct Operands<'py>(usize, usize, Capsule<'py>, Option<Capsule<'py>>, Vec<Capsule<'py>>);

#[pymethods]
impl UnpackedStack {
    #[new]
    fn new(cell: &str, input_size: usize, hidden_size: usize, layers: usize, has_bias: bool) -> Result<Self> {
        let cell: Cell = cell.parse()?;
        backend::check(&recurra::Spec::new(cell, input_size, hidden_size).with_layers(layers))?;
        if cell.kind().has_attention() || cell.kind().resets_before_product() {
            return Err(wrong_value("the cell", "one of PyTorch's", cell));
        }
        let stack = backend::UnpackedStack::new(cell, input_size, hidden_size)?;
        Ok(Self { stack, cell, input_size, hidden_size, layers, has_bias })
    }

    /// The values in the tape of so many `tokens`.
    fn tape_len(&self, tokens: usize) -> usize {
        self.layers * self.stack.tape_len(tokens)
    }

    /// Reads the initial states, if there are any. Writes the final ones, and any output and tape.
    fn forward(
        &self,
        py: Python,
        operands: Operands,
        initial: Vec<Capsule>,
        last: Vec<Capsule>,
        others: [Option<Capsule>; 2],
        threads: usize,
    ) -> Result<()> {
        let (loans, [output, tape]) = (Loans::default(), others);
        let call = self.call(&operands, &loans)?;
        let states = self.states(&call, [0, 1].map(|kind| initial.get(kind)), &last, &loans)?;
        let tokens = call.steps * call.rows;
        let output = output.as_ref().map(|own| loans.write(&sized(own, tokens * self.hidden_size)?)).transpose()?;
        let tape = tape.as_ref().map(|own| loans.write(&sized(own, self.tape_len(tokens))?)).transpose()?;
        self.run(py, &call, threads, |scratch, team| self.stack.forward(&call, states, [output, tape], scratch, team));
        Ok(())
    }

    /// Reads the tape, and any gradients of the output and the final `h` and `c`. Writes those of the input if it is
    /// wanted, of the initial states, and of all the parameters or none.
    fn backward(
        &self,
        py: Python,
        recorded: (Operands, Capsule),
        given: [Option<Capsule>; 3],
        wanted: (Option<Capsule>, Vec<Capsule>, Vec<Capsule>),
        threads: usize,
    ) -> Result<()> {
        let (loans, (operands, tape), (input, states, parameters)) = (Loans::default(), recorded, wanted);
        let call = self.call(&operands, &loans)?;
        let tokens = call.steps * call.rows;
        let tape = loans.read(&sized(&tape, self.tape_len(tokens))?)?;
        let gradients = UnpackedGradients {
            output: given[0].as_ref().map(|own| loans.read(&sized(own, tokens * self.hidden_size)?)).transpose()?,
            states: self.states(&call, [given[1].as_ref(), given[2].as_ref()], &states, &loans)?,
            input: input.as_ref().map(|own| loans.write(&sized(own, call.input.len())?)).transpose()?,
            layers: if parameters.is_empty() { Vec::new() } else { self.layers(&parameters, |own| loans.write(own))? },
        };
        self.run(py, &call, threads, |scratch, team| self.stack.backward(&call, gradients, tape, scratch, team));
        Ok(())
    }
}

impl UnpackedStack {
    fn call<'a>(&self, operands: &'a Operands, loans: &'a Loans) -> Result<UnpackedCall<'a>> {
        let &Operands(steps, rows, ref input, ref resets, ref parameters) = operands;
        let tokens = steps.saturating_mul(rows);
        if tokens == 0 {
            return Err(wrong_value("the input", "some tokens", "none"));
        }
        Ok(UnpackedCall {
            steps,
            rows,
            input: loans.read(&sized(input, tokens.saturating_mul(self.input_size))?)?,
            resets: resets.as_ref().map(|flags| loans.read(&sized(flags, tokens)?)).transpose()?,
            layers: self.layers(parameters, |own| loans.read(own))?,
        })
    }

    /// Checks a tensor for each parameter, and has `lend` borrow it.
    fn layers<'a, T>(
        &self,
        capsules: &'a [Capsule],
        lend: impl Fn(&TorchTensor<'a>) -> Result<T>,
    ) -> Result<Vec<LayerArrays<T>>> {
        let (each, outputs) = (if self.has_bias { 4 } else { 2 }, self.cell.kind().gates() * self.hidden_size);
        if capsules.len() != each * self.layers {
            return Err(wrong_value("the parameters", format_args!("{each} for each layer"), capsules.len()));
        }
        let layer = |(index, own): (usize, &'a [Capsule])| {
            let take = |place: usize, shape: &[usize]| lend(&TorchTensor::shaped("a parameter", &own[place], shape)?);
            let inputs = if index == 0 { self.input_size } else { self.hidden_size };
            let biases = if self.has_bias { Some([take(2, &[outputs])?, take(3, &[outputs])?]) } else { None };
            Ok(LayerArrays { matrices: [take(0, &[outputs, inputs])?, take(1, &[outputs, self.hidden_size])?], biases })
        };
        capsules.chunks_exact(each).enumerate().map(layer).collect()
    }

    /// Borrows `h` and any `c`, and fills each with what it starts `from`, or else with zeros.
    fn states<'a>(
        &self,
        call: &UnpackedCall,
        from: [Option<&Capsule>; 2],
        to: &'a [Capsule],
        loans: &'a Loans,
    ) -> Result<(&'a mut [f32], Option<&'a mut [f32]>)> {
        let (len, has_cell) = (self.layers * call.rows * self.hidden_size, self.cell.kind().has_cell_state());
        if to.len() != 1 + usize::from(has_cell) {
            return Err(wrong_value("the states", "those of the cell", to.len()));
        }
        let state = |kind: usize| -> Result<_> {
            let values = loans.write(&sized(&to[kind], len)?)?;
            match from[kind] {
                Some(own) => values.copy_from_slice(loans.read(&sized(own, len)?)?),
                None => values.fill(0.0),
            }
            Ok(values)
        };
        Ok((state(0)?, has_cell.then(|| state(1)).transpose()?))
    }

    fn run(&self, py: Python, call: &UnpackedCall, threads: usize, pass: impl FnOnce(&mut [f32], &mut Team) + Send) {
        let useful = self.stack.useful_threads(call.rows);
        py.detach(|| {
            threads::with_workspace(threads, useful, |workspace| {
                SCRATCH.with_borrow_mut(|scratch| {
                    scratch.resize(scratch.len().max(self.stack.scratch_len(call)), 0.0);
                    pass(scratch, &mut workspace.team(useful));
                });
            });
        });
    }
}

fn sized<'a>(capsule: &'a Capsule, len: usize) -> Result<TorchTensor<'a>> {
    let tensor = TorchTensor::new("a tensor of a short call", capsule)?;
    backend::check_len("a tensor of a short call", &[len], tensor.shape.iter().product())?;
    Ok(tensor)
}
