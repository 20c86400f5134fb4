// Links the installed Doppio that pkg-config finds.
fn main() {
    let found = std::process::Command::new("pkg-config")
        .args(["--variable=libdir", "doppio"])
        .output()
        .expect("cannot run pkg-config");
    assert!(found.status.success(), "set PKG_CONFIG_PATH to the folder of doppio.pc");
    let folder = String::from_utf8_lossy(&found.stdout);
    println!("cargo:rerun-if-env-changed=PKG_CONFIG_PATH");
    println!("cargo:rustc-link-search={}", folder.trim());
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.trim());
    println!("cargo:rustc-link-lib=doppio_c");
}
