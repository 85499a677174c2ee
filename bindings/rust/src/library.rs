//! Loads the shared library, once, and turns its statuses into errors.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;

use crate::sys::{self, Api};
use crate::{Error, Result, Status};

const RTLD_NOW: c_int = 2;

#[link(name = "dl")]
unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *const c_char;
}

/// The functions of the library that `QKERNELS_LIBRARY` names, or else of the `libqkernels.so.1`
/// on the loader's path. The first call loads it for good.
pub fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api>> = OnceLock::new();
    API.get_or_init(load).as_ref().map_err(Error::clone)
}

/// The library's version: major, minor and patch.
pub fn version() -> Result<(i32, i32, i32)> {
    // SAFETY: the call has no preconditions.
    api().map(|api| parts_of(unsafe { (api.qk_version)() }))
}

fn parts_of(version: i32) -> (i32, i32, i32) {
    (version / 10000, version / 100 % 100, version % 100)
}

fn load() -> Result<Api> {
    let path = std::env::var_os("QKERNELS_LIBRARY")
        .filter(|path| !path.is_empty())
        .and_then(|path| CString::new(path.into_vec()).ok())
        .unwrap_or_else(|| c"libqkernels.so.1".into());
    // SAFETY: the strings are terminated, the library is never closed, and the header gives
    // `qk_version` this type.
    unsafe {
        let library = found(dlopen(path.as_ptr(), RTLD_NOW))?;
        let find = |name: &CStr| found(dlsym(library, name.as_ptr()));
        // First, since an older library lacks some functions.
        let version = transmute::<*mut c_void, unsafe extern "C" fn() -> i32>(find(c"qk_version")?);
        require_version(version())?;
        Api::resolve(find)
    }
}

fn require_version(version: i32) -> Result<()> {
    let needed = (sys::QK_VERSION_MAJOR, sys::QK_VERSION_MINOR);
    match parts_of(version) {
        (major, minor, _) if major == needed.0 && minor >= needed.1 => Ok(()),
        (major, minor, _) => Err(not_loaded(&format!(
            "it is version {major}.{minor}, but this crate needs {}.{}",
            needed.0, needed.1
        ))),
    }
}

fn found(address: *mut c_void) -> Result<*mut c_void> {
    if !address.is_null() {
        return Ok(address);
    }
    // SAFETY: the loader has just failed on this thread, so it has a message.
    Err(not_loaded(&unsafe { text(dlerror()) }))
}

fn not_loaded(reason: &str) -> Error {
    let message = format!(
        "cannot load the qkernels library ({reason}); \
         install it, or set QKERNELS_LIBRARY to the path of libqkernels.so.1"
    );
    Error::new(Status::NotLoaded, message)
}

/// # Safety
/// `string` must point to a terminated string.
pub(crate) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

impl Api {
    /// Turns the status of this thread's latest call into a result.
    pub fn check(&self, status: i32) -> Result<()> {
        if status == sys::QK_OK {
            return Ok(());
        }
        // SAFETY: the text is valid until this thread's next failure.
        let message = unsafe { text((self.qk_last_error)()) };
        Err(Error::new(Status::from_code(status), message))
    }
}
