//! Compiles the BPF programs and generates their skeleton.

use libbpf_cargo::SkeletonBuilder;
use std::env;
use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/bpf");
    println!("cargo::rerun-if-env-changed=CLANG");
    let arch = match env::var("CARGO_CFG_TARGET_ARCH")?.as_str() {
        "x86_64" => "-D__TARGET_ARCH_x86",
        "aarch64" => "-D__TARGET_ARCH_arm64",
        other => return Err(format!("offcpud supports x86-64 and aarch64, not {other}").into()),
    };
    let built = SkeletonBuilder::new()
        .source("src/bpf/offcpu.bpf.c")
        .clang(env::var_os("CLANG").unwrap_or_else(|| "clang".into()))
        // v2 is the newest instruction set that 5.10 verifies well.
        .clang_args([arch, "-mcpu=v2", "-Wall", "-Werror", "-fno-strict-aliasing"])
        .build_and_generate(Path::new(&env::var("OUT_DIR")?).join("offcpu.skel.rs"));
    if let Err(error) = built {
        eprintln!("{error:#}\nBuilding needs clang 14 or later; CLANG can name it.");
        std::process::exit(1);
    }
    Ok(())
}
