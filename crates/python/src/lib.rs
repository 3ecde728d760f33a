//! `recurra._native`, the compiled part of the Python package. `python/recurra/_native.pyi` gives its types.

mod arrays;
mod error;
mod interrupt;
mod layer;
mod model;
mod port;
mod stream;
mod stream_options;
mod torch;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::layer::layer;
    #[pymodule_export]
    use crate::model::{Model, load};
    #[pymodule_export]
    use crate::port::Port;
    #[pymodule_export]
    use crate::stream::Stream;
    #[pymodule_export]
    use crate::torch::{Recording, Scan, ScanTape, Stack, StepGraph, UnpackedStack, share_openmp_threads};

    #[pymodule_export]
    const VERSION: &str = recurra_model::VERSION;
}
