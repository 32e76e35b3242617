//! Generates the gRPC code. `protox` parses the schema, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let schema = protox::compile(["peer.proto"], ["schema"])?;
    Ok(tonic_prost_build::configure().bytes(".").compile_fds(schema)?)
}
