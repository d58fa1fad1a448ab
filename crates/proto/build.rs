//! Generates the messages, services and JSON mapping from proto/, without protoc.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let root = "../../proto";
    let package = format!("{root}/berth/v1");
    println!("cargo::rerun-if-changed={root}");
    let mut files = fs::read_dir(package)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    files.push(format!("{root}/karmada/estimator.proto").into());

    let mut compiler = protox::Compiler::new([root])?;
    compiler.include_imports(true).include_source_info(true).open_files(files)?;
    let descriptors = compiler.encode_file_descriptor_set();
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.binpb"), &descriptors)?;

    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .enum_attribute(".berth", "#[non_exhaustive]")
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .compile_fds(compiler.file_descriptor_set())?;

    // Empty lists and zeros are written out, so that a script never meets a missing key.
    pbjson_build::Builder::new()
        .register_descriptors(&descriptors)?
        .btree_map(["."])
        .emit_fields()
        .build(&[".berth"])?;

    // pbjson passes a map of 64-bit numbers through a HashMap, which would shuffle the keys from run to run.
    let json = PathBuf::from(env::var("OUT_DIR")?).join("berth.v1.serde.rs");
    fs::write(&json, fs::read_to_string(&json)?.replace("HashMap<_, _> = self", "BTreeMap<_, _> = self"))?;
    Ok(())
}
