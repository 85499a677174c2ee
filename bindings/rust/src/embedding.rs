//! Quantized embedding tables, and bags of their rows. `docs/embeddings.md` has the formulas.

use std::ptr::{null, null_mut};

use crate::layouts::describe;
use crate::weights::rows;
use crate::{Buffer, Context, Error, Float, Index, Result, Tensor, sys};

/// Where a row keeps its scale and its bias.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
#[repr(i32)]
pub enum RowLayout {
    /// PyTorch's: after the codes.
    Fused = sys::QK_ROWS_FUSED,
    /// FBGEMM's table-batched inference: before the codes, which padding may follow.
    Tbe = sys::QK_ROWS_TBE,
}

/// The shape and the coding of a table.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct TableFormat {
    /// Those that are stored.
    pub rows: usize,
    /// Columns.
    pub dim: u32,
    /// 2, 4 or 8, or 16 for plain float16 values.
    pub bits: u8,
    /// Of a row's bytes.
    pub layout: RowLayout,
}

impl TableFormat {
    /// Without padding.
    fn row_bytes(self) -> usize {
        let scale_and_bias = match (self.bits, self.layout) {
            (16, _) => 0,
            (8, RowLayout::Fused) => 8,
            _ => 4,
        };
        (self.dim as usize * usize::from(self.bits)).div_ceil(8) + scale_and_bias
    }

    fn args(self, rows: &sys::qk_tensor) -> sys::qk_embedding_args {
        let (layout, bits, dim) = (self.layout as i32, self.bits.into(), self.dim.into());
        sys::qk_embedding_args { layout, bits, dim, rows, ..Default::default() }
    }
}

/// How the rows of a bag become one.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Pooling {
    /// Their sum.
    #[default]
    Sum = sys::QK_POOL_SUM,
    /// That, divided by the bag's length.
    Mean = sys::QK_POOL_MEAN,
    /// The largest value of each column.
    Max = sys::QK_POOL_MAX,
}

/// The bags of one table, followed by those of the next.
#[derive(Clone, Copy)]
pub struct Bags<'a, I: Index> {
    /// The rows of every bag.
    pub indices: &'a Buffer<I>,
    /// Where each bag begins, and optionally where the last one ends. With `None`, the bags share
    /// the indices equally.
    pub offsets: Option<&'a Buffer<I>>,
    /// A factor for each index.
    pub sample_weights: Option<&'a Buffer<f32>>,
    /// Of every bag.
    pub pooling: Pooling,
}

/// Quantized rows on one device. Threads may share them.
pub struct Table {
    context: Context,
    raw: *mut sys::qk_embedding_table,
    format: TableFormat,
    bytes: Buffer<u8>,
    _mapping: Option<Buffer<i32>>,
}

// SAFETY: the library lets any number of threads share a table.
unsafe impl Send for Table {}
// SAFETY: likewise.
unsafe impl Sync for Table {}

impl Context {
    /// Rounds the floats `[rows, dim]`, with a scale and a bias for each row.
    pub fn quantize_table<T: Float>(&self, weight: &[T], format: TableFormat) -> Result<Table> {
        let weight = Tensor::new(c"weight", weight, &[format.rows, format.dim as usize])?;
        let shape = [format.rows, format.row_bytes()];
        let bytes = Buffer::uninitialized(self, shape[0].saturating_mul(shape[1]))?;
        let (api, stored) = (self.api(), describe(c"rows", bytes.as_raw(), &shape));
        // SAFETY: the slice and the buffer have their tensors' shapes.
        api.check(unsafe {
            (api.qk_quantize_embedding)(self.as_raw(), &format.args(&stored), &weight.0, null_mut())
        })?;
        self.attach(bytes, format, None)
    }

    /// Copies rows that are already quantized. A pruned table has a `mapping`, which gives each
    /// index its row, or -1 to skip it.
    pub fn import_table(
        &self,
        bytes: &[u8],
        format: TableFormat,
        mapping: Option<&[i32]>,
    ) -> Result<Table> {
        self.attach(self.upload(bytes)?, format, mapping.map(|all| self.upload(all)).transpose()?)
    }

    fn attach(
        &self,
        bytes: Buffer<u8>,
        format: TableFormat,
        mapping: Option<Buffer<i32>>,
    ) -> Result<Table> {
        let width = match (format.rows, bytes.len()) {
            (0, 0) => format.row_bytes(),
            (count, length) => rows("bytes", length, count)?,
        };
        let stored = describe(c"rows", bytes.as_raw(), &[format.rows, width]);
        let places = mapping.as_ref().map(|all| describe(c"mapping", all.as_raw(), &[all.len()]));
        let args = sys::qk_embedding_args {
            mapping: places.as_ref().map_or(null(), std::ptr::from_ref),
            ..format.args(&stored)
        };
        let (api, mut raw) = (self.api(), null_mut());
        // SAFETY: the buffers have their tensors' shapes, and the table keeps them alive.
        api.check(unsafe { (api.qk_attach_embedding)(self.as_raw(), &args, &mut raw) })?;
        Ok(Table { context: self.clone(), raw, format, bytes, _mapping: mapping })
    }
}

/// Enqueues the pooling of as many bags of each table as `y` has rows. A row of `y` has one bag of
/// every table, side by side. A bad index is skipped, and on a GPU fails the next
/// [`synchronize`](Context::synchronize) in place of this call.
pub fn embedding_bag<I: Index, Y: Float>(
    tables: &[&Table],
    bags: Bags<'_, I>,
    y: &mut Buffer<Y>,
) -> Result<()> {
    let context = &tables.first().ok_or(Error::invalid("there are no tables".into()))?.context;
    let handles: Vec<_> = tables.iter().map(|table| table.raw.cast_const()).collect();
    let bag_count = rows("y", y.len(), tables.iter().map(|table| table.format.dim as usize).sum())?;
    let index_count = bags.indices.len();
    let mut args = sys::qk_embedding_bag_args {
        pooling: bags.pooling as i32,
        tables: handles.as_ptr(),
        table_count: tables.len().try_into().unwrap_or(i32::MAX),
        index_type: I::DTYPE,
        y_type: Y::DTYPE,
        bag_count: bag_count as i64,
        index_count: index_count as i64,
        indices: bags.indices.operand("indices", &[index_count], context)?.cast(),
        y: y.operand("y", &[y.len()], context)?.cast(),
        ..Default::default()
    };
    if let Some(offsets) = bags.offsets {
        let all_bags = bag_count * tables.len();
        let has_last = offsets.len() == all_bags + 1;
        let count = all_bags + usize::from(has_last);
        args.offsets = offsets.operand("offsets", &[count], context)?.cast();
        args.include_last_offset = has_last.into();
    }
    if let Some(weights) = bags.sample_weights {
        args.sample_weights = weights.operand("sample_weights", &[index_count], context)?;
    }
    // SAFETY: the buffers have these shapes, and wait for the device before they are freed.
    context.api().check(unsafe { (context.api().qk_embedding_bag)(&args, null_mut()) })
}

impl Table {
    /// Its shape and coding.
    pub fn format(&self) -> TableFormat {
        self.format
    }

    /// The stored rows, for [`Context::import_table`].
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.bytes.to_vec()
    }

    /// The stored rows as floats, `[rows, dim]`.
    pub fn dequantize<T: Float>(&self) -> Result<Vec<T>> {
        let (shape, api) = ([self.format.rows, self.format.dim as usize], self.context.api());
        let buffer = Buffer::<T>::uninitialized(&self.context, shape[0] * shape[1])?;
        let out = describe(c"out", buffer.as_raw(), &shape);
        // SAFETY: the buffer has the tensor's shape.
        api.check(unsafe { (api.qk_dequantize_embedding)(self.raw, &out, null_mut()) })?;
        buffer.to_vec()
    }

    /// The handle, for calls through [`api`](crate::api). It lives as long as `self`.
    pub fn as_raw(&self) -> *mut sys::qk_embedding_table {
        self.raw
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use. The buffers, which go next, wait for the device.
        unsafe { (self.context.api().qk_destroy_embedding)(self.raw) };
    }
}
