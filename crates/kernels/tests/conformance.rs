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
