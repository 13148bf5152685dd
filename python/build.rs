//! Builds the stub through which DuckDB loads the extension that is linked into this library.

fn main() {
    println!("cargo::rerun-if-changed=src/duckdb_stub.c");
    let stub = std::path::Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join("duckdb_stub");
    let mut compiler = cc::Build::new().debug(false).pic(true).get_compiler().to_command();
    let status = compiler.args(["-shared", "src/duckdb_stub.c", "-o"]).arg(stub).status();
    assert!(status.is_ok_and(|status| status.success()), "the C compiler could not build src/duckdb_stub.c");
}
