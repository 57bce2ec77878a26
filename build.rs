fn main() {
    // These are embedded by macros, which cargo does not watch for added files.
    println!("cargo:rerun-if-changed=migrations");
    println!("cargo:rerun-if-changed=frontend/assets");
}
