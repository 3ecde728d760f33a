//! The choice of instruction set.

use recurra_kernels::{Isa, Target};

use crate::error::{Error, Result};

const VARIABLE: &str = "RECURRA_ISA";

/// The instruction set that the `RECURRA_ISA` environment variable names, or else this CPU's fastest.
///
/// # Errors
/// If the variable names one that is unknown, or that this CPU lacks, or if this build has no kernels for the CPU.
pub fn default_isa() -> Result<Isa> {
    let Some(name) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) else {
        return Isa::available().last().ok_or_else(|| Error::left_out("a CPU without AVX2 or NEON", "portable"));
    };
    match Isa::ALL.iter().find(|isa| name.eq_ignore_ascii_case(isa.name())) {
        Some(&isa) if isa.is_available() => Ok(isa),
        Some(isa) => Err(unavailable(format!("{VARIABLE}={isa}"))),
        None => Err(Error::invalid(VARIABLE, format!("one of {}", list(Isa::ALL.iter().copied())), name.display())),
    }
}

pub(crate) fn target(isa: Isa) -> Result<Target> {
    Target::new(isa).ok_or_else(|| unavailable(format!("the instruction set {isa}")))
}

fn unavailable(what: String) -> Error {
    Error::unsupported(what, format!("this CPU and build offer {}", list(Isa::available())))
}

fn list(isas: impl Iterator<Item = Isa>) -> String {
    isas.map(Isa::name).collect::<Vec<_>>().join(", ")
}
