//! Finding the lists that a loop fills, an item in each turn.
//!
//! The converter makes each a tensor of its final size, which the loop carries and copies whole to set one item. As an
//! output that is stacked it costs nothing, and the loop can stream.

use crate::formats::tflite::schema::Subgraph;
use crate::limits::MAX_RANK;

/// `list[counter] = item`.
pub(super) struct Write {
    /// The place of the counter among what the loop carries. Each turn adds 1 to it.
    pub(super) counter: usize,
    /// A tensor of the body, with a first axis of size 1.
    pub(super) item: usize,
}

/// The write that makes the next value of what the loop carries at `place`, if nothing else in its body reads that.
pub(super) fn write(body: &Subgraph, place: usize) -> Option<Write> {
    let (list, next) = (body.inputs[place], body.outputs[place]);
    // Older converters end with a cast that changes nothing.
    let source = body.maker(next, &["CAST"]).and_then(|cast| cast.input(0));
    let written = source.filter(|&source| body.tensors[source].code == body.tensors[next].code).unwrap_or(next);
    let operator = body.maker(written, &["CONCATENATION", "DYNAMIC_UPDATE_SLICE"])?;
    let (index, reads) = match operator.inputs[..] {
        [Some(whole), _, Some(starts)] if operator.name != "CONCATENATION" && whole == list => {
            (first_of(body, starts, 0)?, 1)
        }
        [Some(before), _, Some(after)]
            if operator.name == "CONCATENATION" && operator.options.1.first_set(0).is_none() =>
        {
            let ([zeros, sizes], [starts, all]) = (slice_of(body, before, list)?, slice_of(body, after, list)?);
            let index = first_of(body, sizes, -1)?;
            let is_around =
                is_all(body, zeros, 0) && is_all(body, all, -1) && follows(body, first_of(body, starts, 0)?, index);
            (is_around.then_some(index)?, 2)
        }
        _ => return None,
    };
    let (counter, item) = (counter(body, body.inputs.iter().position(|&input| input == index)?)?, operator.input(1)?);
    let [own, whole] = [item, list].map(|tensor| &body.tensors[tensor].signature);
    // A concatenation itself checks the other sizes.
    let is_item = own.first() == Some(&Some(1)) && (operator.name == "CONCATENATION" || own.get(1..) == whole.get(1..));
    let uses = [list, written, next].map(|tensor| body.tensors[tensor].uses);
    (is_item && uses == [reads, 1, 1]).then_some(Write { counter, item })
}

/// `place`, if each turn adds 1 to the integer that the loop carries there.
pub(super) fn counter(body: &Subgraph, place: usize) -> Option<usize> {
    follows(body, body.outputs[place], body.inputs[place]).then_some(place)
}

/// The starts and the sizes of `part`, if it is a slice of `list` that is read once.
fn slice_of(body: &Subgraph, part: usize, list: usize) -> Option<[usize; 2]> {
    match body.maker(part, &["SLICE"])?.inputs[..] {
        [Some(whole), Some(starts), Some(sizes)] if whole == list && body.tensors[part].uses == 1 => {
            Some([starts, sizes])
        }
        _ => None,
    }
}

fn is_all(body: &Subgraph, tensor: usize, value: i64) -> bool {
    body.tensors[tensor].indices().is_some_and(|values| values.iter().all(|&own| own == value))
}

/// The scalar that is the first value of `vector`, if its other values are all `rest`.
fn first_of(body: &Subgraph, vector: usize, rest: i64) -> Option<usize> {
    let operator = body.maker(vector, &["CONCATENATION", "PACK"])?;
    let (first, others) = operator.inputs.split_first().filter(|(_, others)| others.len() < MAX_RANK)?;
    if !others.iter().all(|other| other.is_some_and(|other| is_all(body, other, rest))) {
        return None;
    }
    let scalar = if operator.name == "PACK" {
        (*first)?
    } else {
        body.maker((*first)?, &["RESHAPE", "EXPAND_DIMS"])?.input(0)?
    };
    body.tensors[scalar].shape.is_empty().then_some(scalar)
}

/// Whether `next` is `index + 1`.
fn follows(body: &Subgraph, next: usize, index: usize) -> bool {
    body.maker(next, &["ADD"]).is_some_and(|add| match add.inputs[..] {
        [Some(a), Some(b)] if a == index && matches!(add.options.1.byte(0), Ok(0)) => {
            body.tensors[b].indices().is_some_and(|step| step == [1])
        }
        _ => false,
    })
}
