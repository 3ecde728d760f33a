//! The sample rate of an amp model, which every trainer writes in its own way.

use crate::formats::json::Field;

/// Looks in an object and then in its `metadata`. The rate only describes the model, so one that makes no sense,
/// such as NAM's -1 for "unknown", is taken as absent.
pub(super) fn find(object: &Field) -> Option<f64> {
    let stated = |object: &Field| ["sample_rate", "samplerate"].into_iter().find_map(|key| read(&object.get(key)?));
    stated(object).or_else(|| stated(&object.get("metadata")?))
}

/// AIDA-X's trainer writes the number as a string.
fn read(field: &Field) -> Option<f64> {
    let rate = field.number().ok().or_else(|| field.text().ok()?.trim().parse().ok())?;
    (rate.is_finite() && rate > 0.0).then_some(rate)
}
