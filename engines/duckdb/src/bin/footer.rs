//! Prints the bytes that make the library a DuckDB extension.

use std::io::Write;

fn main() -> std::io::Result<()> {
    std::io::stdout().write_all(&pilum_duckdb::footer())
}
