//! Runs the library's checks of its products.

macro_rules! tests {
    ($($check:ident)*) => {$(
        #[test]
        fn $check() {
            recurra_kernels::conformance::$check();
        }
    )*};
}

tests! {
    every_micro_kernel_gives_the_plain_product
    every_gradient_tile_gives_the_plain_outer_product
    recurrent_layers_fit_a_matrix_unit
    dense_layers_fit_a_matrix_unit
}

/// With `RECURRA_ISA=amx`, a missing unit is a failure.
#[test]
fn amx_gives_the_plain_product() {
    if !recurra_kernels::conformance::amx_gives_the_plain_product() {
        assert!(std::env::var_os("RECURRA_ISA").is_none_or(|name| name != "amx"), "the unit is missing or refused");
        // The test harness would swallow `eprintln!`.
        std::io::Write::write_all(&mut std::io::stderr(), b"skipped AMX: it is missing or refused\n").unwrap();
    }
}
