//! Compiles the `.proto` files with `protox`, so that no `protoc` is needed.

const FILES: [&str; 5] = [
    "features.proto",
    "ingest.proto",
    "master.proto",
    "table.proto",
    "worker.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={file}");
    }
    tonic_prost_build::configure()
        .bytes(".")
        .compile_fds(protox::compile(FILES, ["."])?)?;
    Ok(())
}
