//! Running a graph that takes one channel on each channel of a recording in turn.

use anyhow::{Context, Result, ensure};
use recurra_data::source::{Buffered, read_whole};
use recurra_model::{Array, Dim, Model, Port};

use super::{ModelOutput, frames};
use crate::inputs::{Opened, layout};

/// Whether the main input has several channels, and the model no place for them.
pub(super) fn must_run_apart(model: &Model, inputs: &[Opened], frames: Option<frames::FrameOptions>) -> bool {
    let Some(Opened { port, source, .. }) = inputs.first() else { return false };
    let (Some(shape), Some(_), channels @ 2..) = (port.shape(), source.sample_rate(), source.width()) else {
        return false;
    };
    if let Some(main) = model.sequence().filter(|main| main.input_name() == port.name()) {
        return shape.get(usize::from(!main.is_batch_first())) == Some(&Dim::Fixed(1));
    }
    let carried = frames.map(frames::FrameOptions::carried).unwrap_or_default();
    let is_fixed = |port: &Port| port.shape().is_some_and(|shape| shape.iter().all(|dim| matches!(dim, Dim::Fixed(_))));
    let has_one_state = model.inputs().iter().any(|port| carried.contains(&port.name()) && is_fixed(port));
    let steps = frames.map_or(source.steps(), |frames| frames.framing.window());
    !shape.contains(&Dim::Fixed(channels)) && (has_one_state || layout::fit(&[channels, steps], port).is_none())
}

/// Calls `run` for each channel, and gives the outputs an axis for the channels.
pub(super) fn run_apart<'m>(
    mut inputs: Vec<Opened<'m>>,
    run: impl Fn(Vec<Opened<'m>>) -> Result<Vec<ModelOutput>>,
) -> Result<Vec<ModelOutput>> {
    let channels = inputs[0].source.width();
    let read = |opened: &mut Opened| read_whole(opened.source.as_mut()).context(opened.origin.clone());
    let arrays = inputs.iter_mut().map(read).collect::<Result<Vec<_>>>()?;
    let run_channel = |channel: usize| {
        let pick = |(opened, array): (&Opened<'m>, &Array)| {
            let (rate, steps) = (opened.source.sample_rate(), opened.source.steps());
            let array = match array.as_f32().filter(|_| rate.is_some() && opened.source.width() == channels) {
                Some(samples) => {
                    Array::from_f32([steps, 1], samples[channel..].iter().step_by(channels).copied().collect())?
                }
                None => array.clone(),
            };
            let source = Buffered::from(array).with_sample_rate(rate).boxed();
            Ok(Opened { port: opened.port, source, labels: None, origin: opened.origin.clone() })
        };
        run(inputs.iter().zip(&arrays).map(pick).collect::<Result<_>>()?)
    };
    let runs = (0..channels).map(run_channel).collect::<Result<Vec<_>>>()?;
    (0..runs[0].len()).map(|index| join(&Vec::from_iter(runs.iter().map(|outputs| &outputs[index])))).collect()
}

/// The channels come after the steps, or else first. They take the place of an axis of size 1 that is there.
fn join(outputs: &[&ModelOutput]) -> Result<ModelOutput> {
    fn interleave<T: Copy>(parts: &[&[T]], steps: usize) -> Vec<T> {
        let width = parts[0].len() / steps.max(1);
        (0..steps).flat_map(|step| parts.iter().flat_map(move |part| &part[step * width..][..width])).copied().collect()
    }
    let ModelOutput { array: first, has_time_first } = outputs[0];
    ensure!(
        outputs.iter().all(|output| output.array.shape() == first.shape()),
        "the channels give outputs of different shapes"
    );
    let (steps, rest) = first.shape().split_at(usize::from(*has_time_first));
    let shape = [steps, &[outputs.len()], rest.strip_prefix(&[1]).unwrap_or(rest)].concat();
    let (arrays, steps) = (outputs.iter().map(|output| &output.array), steps.iter().product());
    let array = match arrays.clone().map(Array::as_i64).collect::<Option<Vec<_>>>() {
        Some(integers) => Array::from_i64(shape, interleave(&integers, steps))?,
        None => Array::from_f32(shape, interleave(&Vec::from_iter(arrays.filter_map(Array::as_f32)), steps))?,
    };
    Ok(ModelOutput { array, has_time_first: *has_time_first })
}
