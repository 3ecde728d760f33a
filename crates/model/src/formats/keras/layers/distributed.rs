//! `TimeDistributed`: a layer on each step, by making the steps rows.

use super::{DROPOUTS, apply, family, is_among};
use crate::formats::keras::call::Call;
use crate::formats::keras::topology::LayerConfig;
use crate::formats::keras::value::{Mask, Value};
use crate::{Error, Result};

pub(super) fn time_distributed(call: &Call) -> Result<Vec<Value>> {
    let (x, layer) = (call.input()?, LayerConfig::read(&call.config().require("layer")?)?);
    let inner = |inputs: &[Value]| {
        let call = Call { layer: &layer, weights: &call.weights.layers[0], inputs, mask: None, ..*call };
        apply(&call).map_err(|error| match error {
            Error::Unsupported { what, reason } => {
                Error::unsupported(format_args!("TimeDistributed of {what}"), reason)
            }
            other => other,
        })
    };
    let version = call.version();
    let handed_on = version.handed_on(x.mask.clone(), call.mask.map(Mask::new));
    if matches!(layer.class, "Dense" | "Activation") || is_among(DROPOUTS, &family(layer.class).0) {
        return Ok(inner(call.inputs)?.into_iter().map(|y| y.with_mask(handed_on.clone())).collect());
    }

    // The layer sees a mask that has more axes than the rows and the steps.
    let within = call.input_mask().filter(|mask| mask.flags.rank().is_ok_and(|rank| rank > 2));
    if within.as_ref().is_some_and(|mask| mask.is_handed_on) {
        call.version_for_mask();
    }
    let mut rows = call.inputs.iter().map(|input| input.merge_axes(0..2)).collect::<Result<Vec<_>>>()?;
    rows[0].mask = within.map(|mask| mask.flags.merge_axes(0..2).map(|flags| Mask::new(&flags))).transpose()?;
    let as_steps = |y: Value| {
        // Keras 2 gives the layer's own mask, or else whether each step has anything that is not masked.
        let mask = match (&y.mask, &handed_on) {
            (Some(own), _) if version.is_legacy() => Some(Mask::new(&own.flags.split_axis(0, x, 0..2)?)),
            (None, Some(mask)) if version.is_legacy() => {
                Some(Mask::new(&(2..mask.flags.rank()?).try_fold((*mask.flags).clone(), |flags, _| flags.any())?))
            }
            _ => handed_on.clone(),
        };
        Ok(y.split_axis(0, x, 0..2)?.with_mask(mask))
    };
    inner(&rows)?.into_iter().map(as_steps).collect()
}
