//! Model files with the answers of the programs that wrote or run them. The scripts in `../generate` make them.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use recurra_model::{Array, Model};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

type Arrays = BTreeMap<String, Array>;

#[derive(Default)]
pub struct Case {
    pub file: Vec<u8>,
    pub runs: Vec<Run>,
}

#[derive(Default)]
pub struct Run {
    pub inputs: Arrays,
    pub outputs: Arrays,
}

pub fn read(archive: &[u8]) -> BTreeMap<String, Case> {
    let mut bytes = Vec::new();
    zip::ZipArchive::new(Cursor::new(archive)).unwrap().by_index(0).unwrap().read_to_end(&mut bytes).unwrap();
    let mut cases = BTreeMap::<_, Case>::new();
    for (key, tensor) in SafeTensors::deserialize(&bytes).unwrap().iter() {
        let parts: Vec<_> = key.splitn(4, ' ').collect();
        let case = cases.entry(parts[0].to_owned()).or_default();
        let [_, index, side, name] = parts[..] else {
            case.file = tensor.data().to_vec();
            continue;
        };
        let index: usize = index.parse().unwrap();
        case.runs.resize_with(case.runs.len().max(index + 1), Run::default);
        let run = &mut case.runs[index];
        if side == "input" { &mut run.inputs } else { &mut run.outputs }.insert(name.to_owned(), decode(&tensor));
    }
    cases
}

pub fn decode(tensor: &TensorView) -> Array {
    let (shape, data) = (tensor.shape(), tensor.data());
    match tensor.dtype() {
        Dtype::F32 => Array::from_f32(shape, data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()),
        Dtype::I64 => Array::from_i64(shape, data.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect()),
        Dtype::I32 => {
            Array::from_i64(shape, data.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes).into()).collect())
        }
        _ => Array::from_i64(shape, data.iter().map(|&byte| byte.into()).collect()),
    }
    .unwrap()
}

impl Run {
    pub fn inputs(&self) -> Vec<(&str, &Array)> {
        self.inputs.iter().map(|(name, array)| (name.as_str(), array)).collect()
    }

    /// `tolerance` is relative, and absolute below 1. An output may be named by its place, as `#0`.
    pub fn check(&self, found: &[(String, Array)], tolerance: f32) -> Result<(), String> {
        assert!(!self.outputs.is_empty());
        for (name, expected) in &self.outputs {
            let by_place = || found.get(name.strip_prefix('#')?.parse::<usize>().ok()?);
            let (_, found) = found
                .iter()
                .find(|(own, _)| own == name)
                .or_else(by_place)
                .ok_or_else(|| format!("no output {name}"))?;
            if found.shape() != expected.shape() {
                return Err(format!("{name} has shape {:?}, not {:?}", found.shape(), expected.shape()));
            }
            let is_close =
                |a: f32, b: f32| a == b || a.is_nan() && b.is_nan() || (a - b).abs() / b.abs().max(1.0) <= tolerance;
            match (found.as_f32(), expected.as_f32()) {
                (Some(found), Some(expected)) => {
                    if let Some((index, (a, b))) =
                        found.iter().zip(expected).enumerate().find(|(_, (a, b))| !is_close(**a, **b))
                    {
                        return Err(format!("{name} has {a} for {b} at {index}"));
                    }
                }
                _ if found == expected => {}
                _ => return Err(format!("{name} is {found:?}, not {expected:?}")),
            }
        }
        Ok(())
    }
}

impl Case {
    /// One session makes each run twice, and the second time allocates nothing.
    pub fn check(&self, model: &Model, tolerance: f32) -> Result<(), String> {
        // Its scales are floats, and no plan is kept for those.
        let plans_anew = self.file.windows(8).any(|word| word == b"Upsample");
        let mut session = model.session(1);
        for run in &self.runs {
            let inputs = run.inputs();
            run.check(session.run(&inputs).map_err(|error| error.to_string())?, tolerance)?;
            let mut again = Ok(());
            let allocations =
                allocation_counter::measure(|| again = run.check(session.run(&inputs).unwrap(), tolerance));
            again?;
            if allocations.count_total > 0 && !plans_anew {
                return Err(format!("{} allocations", allocations.count_total));
            }
        }
        Ok(())
    }
}

/// Checks every case, as it loads and again through a packed file, and reports all that fail.
#[track_caller]
pub fn check_all(cases: &BTreeMap<String, Case>, tolerance: f32) {
    let check = |case: &Case| {
        let model = crate::support::load(&case.file).map_err(|error| error.to_string())?;
        case.check(&model, tolerance)?;
        let packed = model.to_bytes().and_then(|file| crate::support::load(&file)).map_err(|error| error.to_string());
        packed.and_then(|model| case.check(&model, tolerance)).map_err(|error| format!("packed: {error}"))
    };
    let failures: Vec<_> =
        cases.iter().filter_map(|(name, case)| Some(format!("{name}: {}", check(case).err()?))).collect();
    assert!(
        failures.is_empty() && !cases.is_empty(),
        "{} of {} failed:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}
