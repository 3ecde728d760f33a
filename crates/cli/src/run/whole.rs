//! Running a model once, with all its inputs and outputs in memory.

use anyhow::{Context, Result, anyhow};
use recurra_data::Format;
use recurra_model::{Array, SequencePort};

use super::player::fixed_sizes;
use super::{ModelOutput, RunJob};
use crate::inputs::layout::reshaped;
use crate::inputs::signal::{self, Axes, Signal};
use crate::inputs::{self, Inputs, Opened, layout};
use crate::terminal;

/// The outputs that a file of the job's format holds.
pub(super) fn run(job: RunJob, inputs: Vec<Opened>) -> Result<Vec<ModelOutput>> {
    let _spinner = terminal::spinner();
    let arranged =
        inputs.first().filter(|main| layout::of_recording(&*main.source, main.source.steps(), main.port).is_some());
    let recording = arranged.map(|main| [main.source.steps(), main.source.width()]);
    let window = job.model.sequence().zip(inputs.first()).and_then(|(port, main)| {
        let is_signal = port.input_name() == main.port.name() && signal::accepts(&port, main.source.shape());
        fixed_sizes(&port, main.port)[0].filter(|&steps| is_signal && steps < main.source.steps())
    });
    let inputs = Inputs::new(inputs, job.knobs, job.model)?;
    let axes = inputs.signal.as_ref().map(Signal::axes);
    let (arrays, mut session) = (inputs.into_arrays()?, job.model.session(job.threads));
    let outputs = session.run(&inputs::borrow(&arrays)).map_err(|error| match window {
        Some(steps) => anyhow!("{error}; to run it on each {steps} steps in a row, pass --window {steps} --hop 1"),
        None => error.into(),
    })?;

    let first = &outputs[0].1;
    let own = |array: Array| ModelOutput { array, has_time_first: false };
    Ok(match (job.format, job.model.sequence().filter(SequencePort::gives_sequence)) {
        (Format::Npz, _) => outputs.iter().map(|(_, array)| own(array.clone())).collect(),
        (format, Some(port)) => vec![in_steps(first, &port, axes, format)?],
        (Format::Audio, None) => {
            let samples = recording.filter(|_| axes.is_none()).and_then(|shape| samples(first, shape));
            let array = samples
                .context("a WAV file needs a value for every step, and the model's output is not known to have one")?;
            vec![ModelOutput { array, has_time_first: true }]
        }
        (format, None) => {
            // A batch of one would otherwise be one line.
            let ones = first.shape().windows(3).take_while(|sizes| format == Format::Table && sizes[0] == 1).count();
            vec![ModelOutput { array: reshaped(first, &first.shape()[ones..])?, has_time_first: ones > 0 }]
        }
    })
}

/// An output with a value for every step. It has them on its first axis if the input did, or if the format must.
fn in_steps(array: &Array, port: &SequencePort, axes: Option<Axes>, format: Format) -> Result<ModelOutput> {
    let keeps_layout = array.shape().len() <= 2 || (axes.is_none() && format == Format::Npy);
    let mut array = if keeps_layout { array.clone() } else { port.arrange_output(array)? };
    if let Some(axes) = axes {
        let features = array.shape().iter().skip(1).product::<usize>() / axes.rows();
        array = reshaped(&array, &axes.shape(features))?;
    }
    Ok(ModelOutput { array, has_time_first: true })
}

/// An output of `[channels, steps]` as a recording, if it has as many values as one of this shape.
pub(super) fn samples(output: &Array, [steps, channels]: [usize; 2]) -> Option<Array> {
    let values = output.as_f32().filter(|values| values.len() == steps * channels)?;
    Array::from_f32([steps, channels], layout::transposed(values, steps)).ok()
}
