//! The kinds of file that are refused whole.

use std::collections::BTreeSet;

use super::schema::{File, Subgraph, TensorInfo};
use super::tensor::FLOAT64;
use crate::error::abridged_list;
use crate::{Error, Result};

pub(super) fn check(file: &File) -> Result<()> {
    let operators = file.subgraphs.iter().flat_map(|subgraph| &subgraph.operators);
    let custom = operators.filter(|operator| operator.name == "CUSTOM").map(|operator| operator.custom_name());
    let flex = BTreeSet::from_iter(custom.filter(|name| name.starts_with("Flex")));
    if !flex.is_empty() {
        let what = format_args!("a Flex TFLite file, which calls TensorFlow for {},", abridged_list(flex.iter()));
        let advice = "use the Keras model, or convert it with a fixed batch size and without `SELECT_TF_OPS`";
        return Err(Error::unsupported(what, advice));
    }
    for subgraph in &file.subgraphs {
        let mut used = subgraph.tensors.iter().filter(|info| info.uses > 0);
        if let Some(info) = used.clone().find(|info| is_quantized_activation(subgraph, info)) {
            let what =
                format_args!("a full-integer TFLite file, whose tensor `{}` is {},", info.name, info.type_name());
            return Err(Error::unsupported(
                what,
                "convert the model without a representative dataset, or use the Keras model",
            ));
        }
        if let Some(info) = used.find(|info| info.code == FLOAT64) {
            return Err(Error::unsupported(
                format_args!("the FLOAT64 tensor `{}`", info.name),
                "Recurra computes in f32",
            ));
        }
    }
    Ok(())
}

/// A dynamic-range file has only quantised constants, and rows that it gathers from those.
fn is_quantized_activation(subgraph: &Subgraph, info: &TensorInfo) -> bool {
    let gather = info.maker.map(|maker| &subgraph.operators[maker]).filter(|maker| maker.name == "GATHER");
    let table = gather.and_then(|gather| gather.input(0)).map(|table| &subgraph.tensors[table]);
    info.is_quantized()
        && !info.is_constant()
        && !table.is_some_and(|table| table.is_constant() && table.is_quantized())
}
