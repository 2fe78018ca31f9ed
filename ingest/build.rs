//! Lets programs find a prebuilt RocksDB at run time. The `headrace` binary shares this script,
//! because link arguments reach only the package that asks for them.

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(folder) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
        if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
            // Its C++ runtime sits beside it and is newer than the one the linker sees.
            println!("cargo::rustc-link-arg=-Wl,--allow-shlib-undefined");
        }
    }
}
