//! Packed weights: how to make them, and their products.

use std::ptr::{null, null_mut};

use crate::layouts::describe;
use crate::{Buffer, Context, Error, Float, Index, Layout, Result, Status, Tensor, sys};

/// Which columns of a row share a scale.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Groups {
    /// Each run of this many. The last may be short.
    Of(u32),
    /// All of them.
    PerChannel,
    /// Those that a `g_idx` says.
    Listed,
}

/// The shape and the coding of a matrix W.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Format {
    /// Rows, which are outputs.
    pub n: usize,
    /// Columns, which are inputs.
    pub k: usize,
    /// Of a code: 2, 3, 4, 5, 6 or 8.
    pub bits: u8,
    /// Which columns share a scale.
    pub groups: Groups,
}

impl Groups {
    pub(crate) fn size(self) -> i64 {
        match self {
            Self::Of(size) => size.into(),
            Self::PerChannel => sys::QK_PER_CHANNEL,
            Self::Listed => 0,
        }
    }

    fn from_size(size: i64) -> Self {
        match size {
            sys::QK_PER_CHANNEL => Self::PerChannel,
            0 => Self::Listed,
            size => Self::Of(size as u32),
        }
    }
}

/// The formats that [`Context::quantize_to`] makes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum FloatFormat {
    /// E4M3, with a float32 scale for each row.
    Fp8,
    /// E2M1, with a power of two for each 32 columns.
    Mxfp4,
    /// E2M1, with an E4M3 scale for each 16 columns.
    Nvfp4,
    /// NF4, with a float32 scale for each 64 columns.
    Nf4,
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
    gated: bool,
}

// SAFETY: the library lets any number of threads share weights.
unsafe impl Send for Weights {}
// SAFETY: likewise.
unsafe impl Sync for Weights {}

/// The number of rows of `width` in `length` elements.
pub(crate) fn rows(name: &str, length: usize, width: usize) -> Result<usize> {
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

    /// Like [`quantize`](Self::quantize), to codes that are not integers. `shape` is `[n, k]`.
    pub fn quantize_to<T: Float>(
        &self,
        weight: &[T],
        shape: [usize; 2],
        format: FloatFormat,
    ) -> Result<Weights> {
        let (code_type, group_size, scale_type) = match format {
            FloatFormat::Fp8 => (sys::QK_CODES_E4M3, sys::QK_PER_CHANNEL, sys::QK_FLOAT32),
            FloatFormat::Mxfp4 => (sys::QK_CODES_E2M1, 32, sys::QK_FLOAT8_E8M0),
            FloatFormat::Nvfp4 => (sys::QK_CODES_E2M1, 16, sys::QK_FLOAT8_E4M3),
            FloatFormat::Nf4 => (sys::QK_CODES_NF4, 64, sys::QK_FLOAT32),
        };
        let args =
            sys::qk_quantize_args { code_type, group_size, scale_type, ..Default::default() };
        self.quantize_with(weight, shape, args)
    }

    fn round<T: Float>(&self, weight: &[T], format: Format, asymmetric: bool) -> Result<Weights> {
        let args = sys::qk_quantize_args {
            bits: format.bits.into(),
            group_size: format.groups.size(),
            asymmetric: asymmetric.into(),
            ..Default::default()
        };
        self.quantize_with(weight, [format.n, format.k], args)
    }

    fn quantize_with<T: Float>(
        &self,
        weight: &[T],
        shape: [usize; 2],
        args: sys::qk_quantize_args,
    ) -> Result<Weights> {
        let weight = Tensor::new(c"weight", weight, &shape)?;
        let args = sys::qk_quantize_args { weight: &weight.0, ..args };
        let (api, mut raw) = (self.api(), null_mut());
        // SAFETY: the slice has the tensor's shape, and the call keeps no pointer to it.
        api.check(unsafe {
            (api.qk_quantize_weights)(self.as_raw(), &args, null_mut(), &mut raw)
        })?;
        Weights::adopt(self, raw)
    }

    /// Packs tensors that are already quantized, as they are.
    pub fn pack<S: Float>(&self, plain: Plain<'_, S>, format: Format) -> Result<Weights> {
        let Format { n, k, .. } = format;
        let each_group = [n, rows("scales", plain.scales.len(), n)?];
        let tensors = [
            Some(Tensor::new(c"codes", plain.codes, &[n, k])),
            Some(Tensor::new(c"scales", plain.scales, &each_group)),
            plain.zeros.map(|zeros| Tensor::new(c"zeros", zeros, &each_group)),
            plain.offsets.map(|offsets| Tensor::new(c"offsets", offsets, &each_group)),
            plain.g_idx.map(|g_idx| Tensor::new(c"g_idx", g_idx, &[k])),
        ];
        let tensors = tensors.into_iter().flatten().collect::<Result<Vec<_>>>()?;
        self.import(Layout::Plain { bits: format.bits, groups: format.groups }, &tensors)
    }
}

impl Weights {
    /// Takes over a new handle.
    pub(crate) fn adopt(context: &Context, raw: *mut sys::qk_weights) -> Result<Self> {
        let format = Format { n: 0, k: 0, bits: 0, groups: Groups::Listed };
        // Made first, so that a failure frees the handle.
        let mut weights = Self { context: context.clone(), raw, format, gated: false };
        let (api, mut told) = (context.api(), sys::qk_weights_format::default());
        // SAFETY: the handle is live, and the struct has its size set.
        api.check(unsafe { (api.qk_get_weights_format)(raw, &mut told) })?;
        weights.format = Format {
            n: told.n as usize,
            k: told.k as usize,
            bits: told.bits as u8,
            groups: Groups::from_size(told.group_size),
        };
        weights.gated = told.flags & sys::QK_WEIGHTS_GATED != 0;
        Ok(weights)
    }

    /// Their shape and coding.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Whether the rows are an MLP's gate and then its up projection.
    pub fn is_gated(&self) -> bool {
        self.gated
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// `x * W^T` for `x` of `[m, k]` on the host. It copies both ways, and waits.
    pub fn matmul<X: Float, Y: Float>(&self, x: &[X]) -> Result<Vec<Y>> {
        self.multiply(x, 0)
    }

    /// Likewise `x * W`, for `x` of `[m, n]`.
    pub fn matmul_transposed<X: Float, Y: Float>(&self, x: &[X]) -> Result<Vec<Y>> {
        self.multiply(x, sys::QK_GEMM_TRANSPOSED)
    }

    /// Enqueues `y = x * W^T + bias`, for `x` of `[m, k]`, `bias` of `[n]` and `y` of `[m, n]`.
    pub fn gemm<X: Float, Y: Float>(
        &self,
        x: &Buffer<X>,
        bias: Option<&Buffer<Y>>,
        y: &mut Buffer<Y>,
    ) -> Result<()> {
        self.enqueue(x, bias, y, 0)
    }

    /// Likewise `y = x * W + bias`, in which `n` and `k` change places.
    pub fn gemm_transposed<X: Float, Y: Float>(
        &self,
        x: &Buffer<X>,
        bias: Option<&Buffer<Y>>,
        y: &mut Buffer<Y>,
    ) -> Result<()> {
        self.enqueue(x, bias, y, sys::QK_GEMM_TRANSPOSED)
    }

    /// The columns of `x` and of `y` in a product with these flags.
    fn widths(&self, flags: u64) -> (usize, usize) {
        let Format { n, k, .. } = self.format;
        if flags & sys::QK_GEMM_TRANSPOSED == 0 {
            (k, if self.gated { n / 2 } else { n })
        } else {
            (n, k)
        }
    }

    fn multiply<X: Float, Y: Float>(&self, x: &[X], flags: u64) -> Result<Vec<Y>> {
        let (inputs, outputs) = self.widths(flags);
        let m = rows("x", x.len(), inputs)?;
        let mut y = Buffer::uninitialized(&self.context, m.saturating_mul(outputs))?;
        self.enqueue(&self.context.upload(x)?, None, &mut y, flags)?;
        y.to_vec()
    }

    fn enqueue<X: Float, Y: Float>(
        &self,
        x: &Buffer<X>,
        bias: Option<&Buffer<Y>>,
        y: &mut Buffer<Y>,
        flags: u64,
    ) -> Result<()> {
        // SAFETY: `describe` has checked the buffers.
        unsafe { self.submit(&self.describe(x, bias, y, flags)?) }
    }

    /// Checks the buffers of a product.
    pub(crate) fn describe<X: Float, Y: Float>(
        &self,
        x: &Buffer<X>,
        bias: Option<&Buffer<Y>>,
        y: &Buffer<Y>,
        flags: u64,
    ) -> Result<sys::qk_gemm_args> {
        let ((inputs, outputs), context) = (self.widths(flags), &self.context);
        let sums = if self.gated { self.format.n } else { outputs };
        let m = rows("x", x.len(), inputs)?;
        Ok(sys::qk_gemm_args {
            x_type: X::DTYPE,
            y_type: Y::DTYPE,
            bias_type: Y::DTYPE,
            m: m as i64,
            x: x.operand("x", &[m, inputs], context)?.cast(),
            y: y.operand("y", &[m, outputs], context)?.cast(),
            bias: match bias {
                Some(bias) => bias.operand("bias", &[sums], context)?.cast(),
                None => null(),
            },
            flags,
            ..Default::default()
        })
    }

    /// # Safety
    /// Every pointer must be to a `Buffer` of the shape that the product needs.
    pub(crate) unsafe fn submit(&self, args: &sys::qk_gemm_args) -> Result<()> {
        let api = self.context.api();
        // SAFETY: the caller's promise; buffers wait for the device before they are freed.
        api.check(unsafe { (api.qk_gemm)(self.raw, args, null_mut()) })
    }

    /// The rows `W[indices]`, for indices on the host. It copies both ways, and waits.
    pub fn gather_rows<I: Index, Y: Float>(&self, indices: &[I]) -> Result<Vec<Y>> {
        let Format { n, k, .. } = self.format;
        // Checked here, since the device would tell whoever synchronizes next.
        let mut values = indices.iter().map(|&index| index.into()).enumerate();
        if let Some((place, index)) = values.find(|(_, index)| !(0..n as i64).contains(index)) {
            let message = format!("indices[{place}] is {index}, but there are {n} rows");
            return Err(Error::new(Status::BadIndex, message));
        }
        let mut y = Buffer::uninitialized(&self.context, indices.len().saturating_mul(k))?;
        self.gather_rows_into(&self.context.upload(indices)?, &mut y)?;
        y.to_vec()
    }

    /// Enqueues `y = W[indices]`. A bad index gives zeros, and on a GPU fails the next
    /// [`synchronize`](Context::synchronize) in place of this call.
    pub fn gather_rows_into<I: Index, Y: Float>(
        &self,
        indices: &Buffer<I>,
        y: &mut Buffer<Y>,
    ) -> Result<()> {
        let (count, context) = (indices.len(), &self.context);
        let args = sys::qk_gather_args {
            index_type: I::DTYPE,
            y_type: Y::DTYPE,
            index_count: count as i64,
            indices: indices.operand("indices", &[count], context)?.cast(),
            y: y.operand("y", &[count, self.format.k], context)?.cast(),
            ..Default::default()
        };
        // SAFETY: the buffers have these shapes, and wait for the device before they are freed.
        context.api().check(unsafe { (context.api().qk_gather_rows)(self.raw, &args, null_mut()) })
    }

    /// W as floats, `[n, k]`.
    pub fn dequantize<T: Float>(&self) -> Result<Vec<T>> {
        let (Format { n, k, .. }, api) = (self.format, self.context.api());
        let buffer = Buffer::<T>::uninitialized(&self.context, n * k)?;
        let out = describe(c"out", buffer.as_raw(), &[n, k]);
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
