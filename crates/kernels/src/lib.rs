//! Recurra's CPU kernels (internal).
