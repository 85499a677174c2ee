//! Memory on a context's device.
//!
//! A borrow may end while a GPU is still at work. That is sound because the safe calls all use the
//! default stream, which orders them, and because reading and freeing both wait for it.

use std::ptr::null_mut;

use crate::error::require_length;
use crate::{Context, Element, Error, Result};

/// An array in the memory of a context's device.
pub struct Buffer<T: Element> {
    context: Context,
    data: *mut T,
    len: usize,
}

// SAFETY: a buffer owns its memory, and only `&mut` lets anything write it.
unsafe impl<T: Element> Send for Buffer<T> {}
// SAFETY: likewise.
unsafe impl<T: Element> Sync for Buffer<T> {}

impl Context {
    /// A copy of `values` on the device.
    pub fn upload<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = Buffer::uninitialized(self, values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }
}

impl<T: Element> Buffer<T> {
    /// The caller must fill it before anything reads it.
    pub(crate) fn uninitialized(context: &Context, len: usize) -> Result<Self> {
        let size = len.saturating_mul(size_of::<T>()).try_into().unwrap_or(i64::MAX);
        let (api, mut data) = (context.api(), null_mut());
        // SAFETY: the context is alive.
        api.check(unsafe { (api.qk_allocate)(context.as_raw(), size, &mut data) })?;
        Ok(Self { context: context.clone(), data: data.cast(), len })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Replaces every element, after the products enqueued so far.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        require_length("values", values.len(), &[self.len])?;
        // SAFETY: both have `len` elements.
        unsafe { self.copy(self.data, values.as_ptr()) }
    }

    /// Waits for the products enqueued so far, and copies the elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::default(); self.len];
        // SAFETY: both have `len` elements.
        unsafe { self.copy(values.as_mut_ptr(), self.data) }?;
        Ok(values)
    }

    /// Its address on the device.
    pub fn as_raw(&self) -> *mut T {
        self.data
    }

    /// Its address, if it has this shape and belongs to this context.
    pub(crate) fn operand(&self, name: &str, shape: &[usize], context: &Context) -> Result<*mut T> {
        if !self.context.is(context) {
            return Err(Error::invalid(format!(
                "{name} and what it is given to have different contexts"
            )));
        }
        require_length(name, self.len, shape).map(|()| self.data)
    }

    /// # Safety
    /// Both pointers must be to `len` elements.
    unsafe fn copy(&self, to: *mut T, from: *const T) -> Result<()> {
        let (api, size) = (self.context.api(), (self.len * size_of::<T>()) as i64);
        // SAFETY: the caller's promise; the copy is complete before this returns.
        api.check(unsafe {
            (api.qk_copy)(self.context.as_raw(), to.cast(), from.cast(), size, null_mut())
        })?;
        // SAFETY: the context is alive. Another call's bad index is left for `synchronize`.
        api.check(unsafe { (api.qk_wait)(self.context.as_raw(), null_mut()) })
    }
}

impl<T: Element> Drop for Buffer<T> {
    fn drop(&mut self) {
        // SAFETY: the memory came from this context, which waits for the device before it frees.
        unsafe { (self.context.api().qk_free)(self.context.as_raw(), self.data.cast()) };
    }
}
