//! Names the shared library by itself, so that a program finds it wherever it is installed, and not where it was built.

fn main() {
    let name = match &std::env::var("CARGO_CFG_TARGET_OS").unwrap_or_default()[..] {
        "linux" | "android" | "freebsd" => "-soname,librecurra_c.so",
        "macos" | "ios" => "-install_name,@rpath/librecurra_c.dylib",
        _ => return,
    };
    println!("cargo::rustc-link-arg-cdylib=-Wl,{name}");
    println!("cargo::rerun-if-changed=build.rs");
}
