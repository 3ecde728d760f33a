//! Translates every variant of every shader for each system, as wgpu would there. No device is needed.

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{Expression, Module, TypeInner};
use recurra::{Cell, Convention, Spec, backend};

use crate::geometry::Geometry;
use crate::kernel::{Program, TRANSFER_SOURCE, Variant, pointwise_source, product_source};

fn sources() -> Vec<String> {
    let plain = Cell::NAMED.iter().map(|&(_, cell)| Spec::new(cell, 3, 8));
    let (projected, premultiplied) =
        (Spec::new(Cell::lstm().with_peepholes(), 3, 8), Spec::premultiplied(Cell::lstm(), 8));
    let mut sources = vec![TRANSFER_SOURCE.to_owned()];
    for spec in plain.chain([projected.with_projection(5), premultiplied]) {
        let shape = backend::shapes(&spec, Convention::PyTorch).next().unwrap();
        for geometry in [4, 2].map(|weight| Geometry { shape, weight }) {
            let variants = [Variant::PersistentAlone, Variant::PersistentShared, Variant::Subgroup, Variant::Step];
            sources.extend(variants.map(|variant| Program::Recurrence(variant).source(&geometry)));
            if spec == premultiplied {
                sources.push(pointwise_source(&geometry, 64));
            } else {
                let options = [(false, false), (true, false), (false, true)];
                let product =
                    |(is_biased, adds)| product_source(geometry.matrices()[0], geometry.weight, is_biased, adds);
                sources.extend(options.map(product));
            }
        }
    }
    sources.sort();
    sources.dedup();
    sources
}

/// FXC, the default compiler on DX12, fails to compile a write through such a pointer.
fn points_into_a_vector_by_a_variable(module: &Module, info: &ModuleInfo) -> bool {
    let entries = module.entry_points.iter().enumerate().map(|(at, entry)| (&entry.function, info.get_entry_point(at)));
    module.functions.iter().map(|(handle, function)| (function, &info[handle])).chain(entries).any(
        |(function, types)| {
            function.expressions.iter().any(|(_, expression)| {
                let Expression::Access { base, .. } = expression else { return false };
                let pointee = types[*base].ty.inner_with(&module.types).pointer_base_type();
                pointee.is_some_and(|pointee| matches!(pointee.inner_with(&module.types), TypeInner::Vector { .. }))
            })
        },
    )
}

#[test]
fn every_shader_translates_to_hlsl_msl_and_spirv() {
    let sources = sources();
    assert!(sources.len() > 60, "there are only {} variants", sources.len());
    for source in sources {
        let module = naga::front::wgsl::parse_str(&source).unwrap();
        let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap();
        assert!(!points_into_a_vector_by_a_variable(&module, &info), "{source}");

        let shader_model =
            if source.contains("subgroup_id") { hlsl::ShaderModel::V6_0 } else { hlsl::ShaderModel::V5_1 };
        let (options, pipeline) = (hlsl::Options { shader_model, ..Default::default() }, Default::default());
        let reflection =
            hlsl::Writer::new(&mut String::new(), &options, &pipeline).write(&module, &info, None).unwrap();
        assert!(reflection.entry_point_names.iter().all(Result::is_ok), "HLSL: {source}");

        let options = msl::Options { lang_version: (2, 1), ..Default::default() };
        let (_, translation) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        assert!(translation.entry_point_names.iter().all(Result::is_ok), "MSL: {source}");

        spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None).unwrap();
    }
}
