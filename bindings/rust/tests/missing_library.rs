//! A process of its own, since the library is loaded only once.

use qkernels::{Context, Device, Status};

#[test]
fn a_missing_library_says_what_to_do() {
    // SAFETY: no other test runs in this process.
    unsafe { std::env::set_var("QKERNELS_LIBRARY", "/no/such/libqkernels.so.1") };
    let error = Context::new(Device::Cpu).err().unwrap();
    assert_eq!(error.status(), Status::NotLoaded);
    assert!(error.to_string().contains("/no/such/libqkernels.so.1"), "{error}");
    assert!(error.to_string().contains("QKERNELS_LIBRARY"), "{error}");
}
