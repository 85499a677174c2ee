//! A device.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use crate::library::text;
use crate::{Result, api, sys};

/// Where a context runs.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Device {
    /// The GPU if there is one, else the CPU. A GPU that cannot be used is an error.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The CUDA device of this ordinal.
    Cuda(u16),
}

/// How a context works.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Options {
    /// The threads of a CPU context. 0: one for each processor that the process may use.
    pub cpu_threads: u16,
    /// How long those stay awake for more work, up to a second. `None` is 200 microseconds.
    pub cpu_spin: Option<Duration>,
    /// The bits of a row of a product depend on neither `m` nor the other rows.
    pub batch_invariant: bool,
}

/// A device, on which weights and buffers are made. Clones share it, and so may threads.
#[derive(Clone)]
pub struct Context(Arc<Handle>);

struct Handle {
    api: &'static sys::Api,
    raw: *mut sys::qk_context,
}

// SAFETY: the library lets any number of threads share a context.
unsafe impl Send for Handle {}
// SAFETY: likewise.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { (self.api.qk_destroy)(self.raw) };
    }
}

impl Context {
    /// Opens a device, and loads the library if this is its first use.
    pub fn new(device: Device) -> Result<Self> {
        Self::with_options(device, Options::default())
    }

    /// Likewise, with more choices.
    pub fn with_options(device: Device, options: Options) -> Result<Self> {
        let (device_type, device_index) = match device {
            Device::Auto => (sys::QK_DEVICE_AUTO, 0),
            Device::Cpu => (sys::QK_DEVICE_CPU, 0),
            Device::Cuda(index) => (sys::QK_DEVICE_CUDA, index.into()),
        };
        let options = sys::qk_context_options {
            device_type,
            device_index,
            cpu_threads: options.cpu_threads.into(),
            cpu_spin_microseconds: match options.cpu_spin.map(|spin| spin.as_micros()) {
                None => 0,
                Some(0) => sys::QK_NO_SPIN,
                Some(microseconds) => microseconds.try_into().unwrap_or(i64::MAX),
            },
            flags: if options.batch_invariant { sys::QK_CONTEXT_BATCH_INVARIANT } else { 0 },
            ..Default::default()
        };
        let (api, mut raw) = (api()?, null_mut());
        // SAFETY: both pointers are to locals.
        api.check(unsafe { (api.qk_create)(&options, &mut raw) })?;
        Ok(Self(Arc::new(Handle { api, raw })))
    }

    /// The device that was chosen, never `Auto`, and its name.
    pub fn device(&self) -> Result<(Device, String)> {
        let mut info = sys::qk_context_info::default();
        // SAFETY: the context is alive, and the name lives as long.
        let name = unsafe {
            self.api().check((self.api().qk_get_context_info)(self.as_raw(), &mut info))?;
            text(info.device_name)
        };
        match info.device_type {
            sys::QK_DEVICE_CUDA => Ok((Device::Cuda(info.device_index as u16), name)),
            _ => Ok((Device::Cpu, name)),
        }
    }

    /// Waits for the work enqueued so far, and reports a failure or a bad index in it.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the context is alive.
        self.api().check(unsafe { (self.api().qk_synchronize)(self.as_raw(), null_mut()) })
    }

    /// The handle, for calls through [`api`]. It lives as long as any clone of this context.
    pub fn as_raw(&self) -> *mut sys::qk_context {
        self.0.raw
    }

    pub(crate) fn api(&self) -> &'static sys::Api {
        self.0.api
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
