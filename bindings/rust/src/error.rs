//! The crate's one error.

use std::fmt;

use crate::sys;

/// The result of any call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// The kind of a failure.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Status {
    /// The shared library is missing, or is not one that this crate can use.
    NotLoaded,
    /// The call breaks a rule.
    InvalidArgument,
    /// The call makes sense, but this release or build cannot do it.
    Unsupported,
    /// On the host or the device.
    OutOfMemory,
    /// No such device, no driver, an old driver or an old card.
    DeviceUnavailable,
    /// CUDA failed, possibly in earlier work on the device.
    Cuda,
    /// A fault in the library.
    Internal,
    /// A call met a bad index or offset.
    BadIndex,
    /// A status from a later release of the library.
    Other(i32),
}

impl Status {
    pub(crate) fn from_code(code: i32) -> Self {
        match code {
            sys::QK_INVALID_ARGUMENT => Self::InvalidArgument,
            sys::QK_UNSUPPORTED => Self::Unsupported,
            sys::QK_OUT_OF_MEMORY => Self::OutOfMemory,
            sys::QK_DEVICE_UNAVAILABLE => Self::DeviceUnavailable,
            sys::QK_CUDA_ERROR => Self::Cuda,
            sys::QK_INTERNAL_ERROR => Self::Internal,
            sys::QK_BAD_INDEX => Self::BadIndex,
            other => Self::Other(other),
        }
    }
}

/// A refusal or a failure. Its text names the argument, the value and the rule.
#[derive(Clone, Debug)]
pub struct Error {
    status: Status,
    message: String,
}

impl Error {
    pub(crate) fn new(status: Status, message: String) -> Self {
        Self { status, message }
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::new(Status::InvalidArgument, message)
    }

    /// The kind of the failure.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// The library takes bare pointers, so every length is checked on this side.
pub(crate) fn require_length(name: &str, length: usize, shape: &[usize]) -> Result<()> {
    if shape.iter().try_fold(1, |count: usize, &side| count.checked_mul(side)) == Some(length) {
        return Ok(());
    }
    Err(Error::invalid(format!("{name} has {length} elements, but must have the shape {shape:?}")))
}
