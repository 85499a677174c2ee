//! Packed weights: how to make them, and their products.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use crate::error::require_length;
use crate::{Activation, Buffer, Context, Element, Error, Float, Result, sys};

/// Which columns of a row share a scale.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Groups {
    /// Each run of this many. The last may be short.
    Of(u32),
    /// All of them.
    PerChannel,
}

/// The shape and the coding of a matrix W.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Format {
    /// Rows, which are outputs.
    pub n: usize,
    /// Columns, which are inputs.
    pub k: usize,
    /// Of a code: 4 or 8.
    pub bits: u8,
    /// Which columns share a scale.
    pub groups: Groups,
}

impl Format {
    fn group_size(&self) -> i64 {
        match self.groups {
            Groups::Of(size) => size.into(),
            Groups::PerChannel => sys::QK_PER_CHANNEL,
        }
    }
}

/// Quantized tensors, row by row: `W = scales * (codes - zeros) + offsets`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain<'a, S> {
    /// `[n, k]`, one code a byte.
    pub codes: &'a [u8],
    /// `[n, groups]`.
    pub scales: &'a [S],
    /// `[n, groups]`; by default `2^(bits - 1)`.
    pub zeros: Option<&'a [u8]>,
    /// `[n, groups]`; by default 0.
    pub offsets: Option<&'a [S]>,
    /// `[k]`: the group of each column, where they are not in order.
    pub g_idx: Option<&'a [i32]>,
}

/// A quantized matrix, packed for one device. Threads may share it.
pub struct Weights {
    context: Context,
    raw: *mut sys::qk_weights,
    format: Format,
}

// SAFETY: the library lets any number of threads share weights.
unsafe impl Send for Weights {}
// SAFETY: likewise.
unsafe impl Sync for Weights {}

fn tensor<T: Element>(name: &'static CStr, data: *const T, shape: &[usize]) -> sys::qk_tensor {
    sys::qk_tensor {
        dtype: T::DTYPE,
        name: name.as_ptr(),
        data: data.cast_mut().cast(),
        rank: shape.len() as i64,
        shape: std::array::from_fn(|axis| shape.get(axis).map_or(0, |&side| side as i64)),
        ..Default::default()
    }
}

fn input<T: Element>(name: &'static CStr, data: &[T], shape: &[usize]) -> Result<sys::qk_tensor> {
    require_length(&name.to_string_lossy(), data.len(), shape)?;
    Ok(tensor(name, data.as_ptr(), shape))
}

/// The number of rows of `width` in `length` elements.
fn rows(name: &str, length: usize, width: usize) -> Result<usize> {
    match length.checked_rem(width) {
        Some(0) => Ok(length / width),
        _ => Err(Error::invalid(format!(
            "{name} has {length} elements, which is not a multiple of {width}"
        ))),
    }
}

impl Context {
    /// Rounds the floats `[n, k]` to the nearest codes, with no zero points, and packs them.
    pub fn quantize<T: Float>(&self, weight: &[T], format: Format) -> Result<Weights> {
        self.round(weight, format, false)
    }

    /// Like [`quantize`](Self::quantize), with a zero point for each group.
    pub fn quantize_asymmetric<T: Float>(&self, weight: &[T], format: Format) -> Result<Weights> {
        self.round(weight, format, true)
    }

    fn round<T: Float>(&self, weight: &[T], format: Format, asymmetric: bool) -> Result<Weights> {
        let weight = input(c"weight", weight, &[format.n, format.k])?;
        let args = sys::qk_quantize_args {
            bits: format.bits.into(),
            weight: &weight,
            group_size: format.group_size(),
            asymmetric: asymmetric.into(),
            ..Default::default()
        };
        let (api, mut raw) = (self.api(), null_mut());
        // SAFETY: the slice has the tensor's shape, and the call keeps no pointer to it.
        api.check(unsafe {
            (api.qk_quantize_weights)(self.as_raw(), &args, null_mut(), &mut raw)
        })?;
        Ok(Weights { context: self.clone(), raw, format })
    }

    /// Packs tensors that are already quantized, as they are.
    pub fn pack<S: Float>(&self, plain: Plain<'_, S>, format: Format) -> Result<Weights> {
        let Format { n, k, .. } = format;
        let each_group = [n, rows("scales", plain.scales.len(), n)?];
        let tensors = [
            Some(input(c"codes", plain.codes, &[n, k])),
            Some(input(c"scales", plain.scales, &each_group)),
            plain.zeros.map(|zeros| input(c"zeros", zeros, &each_group)),
            plain.offsets.map(|offsets| input(c"offsets", offsets, &each_group)),
            plain.g_idx.map(|g_idx| input(c"g_idx", g_idx, &[k])),
        ];
        let tensors = tensors.into_iter().flatten().collect::<Result<Vec<_>>>()?;
        let part = sys::qk_part {
            tensor_count: tensors.len() as i32,
            tensors: tensors.as_ptr(),
            ..Default::default()
        };
        let args = sys::qk_pack_args {
            layout: sys::QK_LAYOUT_PLAIN,
            parts: &part,
            part_count: 1,
            bits: format.bits.into(),
            group_size: format.group_size(),
            ..Default::default()
        };
        let (api, mut raw) = (self.api(), null_mut());
        // SAFETY: each slice has its tensor's shape, and the call keeps no pointer to them.
        api.check(unsafe { (api.qk_pack_weights)(self.as_raw(), &args, null_mut(), &mut raw) })?;
        Ok(Weights { context: self.clone(), raw, format })
    }
}

impl Weights {
    /// The format that they were made with.
    pub fn format(&self) -> Format {
        self.format
    }

    /// `x * W^T` for `x` of `[m, k]` on the host. It copies both ways, and waits.
    pub fn matmul<X: Activation, Y: Float>(&self, x: &[X]) -> Result<Vec<Y>> {
        let m = rows("x", x.len(), self.format.k)?;
        let mut y = Buffer::uninitialized(&self.context, m.saturating_mul(self.format.n))?;
        self.gemm(&self.context.upload(x)?, None, &mut y)?;
        y.to_vec()
    }

    /// Enqueues `y = x * W^T + bias`, for `x` of `[m, k]`, `bias` of `[n]` and `y` of `[m, n]`.
    pub fn gemm<X: Activation, Y: Float>(
        &self,
        x: &Buffer<X>,
        bias: Option<&Buffer<Y>>,
        y: &mut Buffer<Y>,
    ) -> Result<()> {
        let (Format { n, k, .. }, context) = (self.format, &self.context);
        let m = rows("x", x.len(), k)?;
        let args = sys::qk_gemm_args {
            x_type: X::DTYPE,
            y_type: Y::DTYPE,
            bias_type: Y::DTYPE,
            m: m as i64,
            x: x.operand("x", &[m, k], context)?.cast(),
            y: y.operand("y", &[m, n], context)?.cast(),
            bias: match bias {
                Some(bias) => bias.operand("bias", &[n], context)?.cast(),
                None => null(),
            },
            ..Default::default()
        };
        // SAFETY: the buffers have these shapes, and wait for the device before they are freed.
        context.api().check(unsafe { (context.api().qk_gemm)(self.raw, &args, null_mut()) })
    }

    /// W as floats, `[n, k]`.
    pub fn dequantize<T: Float>(&self) -> Result<Vec<T>> {
        let (Format { n, k, .. }, api) = (self.format, self.context.api());
        let buffer = Buffer::<T>::uninitialized(&self.context, n * k)?;
        let out = tensor(c"out", buffer.as_raw(), &[n, k]);
        // SAFETY: the buffer has the tensor's shape.
        api.check(unsafe { (api.qk_dequantize)(self.raw, &out, null_mut()) })?;
        buffer.to_vec()
    }

    /// The handle, for calls through [`api`](crate::api). It lives as long as `self`.
    pub fn as_raw(&self) -> *mut sys::qk_weights {
        self.raw
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use, and the library waits for the device.
        unsafe { (self.context.api().qk_destroy_weights)(self.raw) };
    }
}
