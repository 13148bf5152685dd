//! Arrow data of every type through files and tables, and files that are not what they should be.

mod arrow_data;
mod blobs;
#[path = "../common/mod.rs"]
mod common;
mod damage;
mod generate;
mod limits;
mod model;
mod properties;
mod round_trip;
