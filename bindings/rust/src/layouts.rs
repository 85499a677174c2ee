//! Weights from the tensors of a checkpoint. `docs/layouts.md` lists each layout's tensors.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;

use crate::checkpoint::InUse;
use crate::error::require_length;
use crate::{Context, Element, Error, Groups, Result, Weights, sys};

/// How a GPTQ checkpoint's stored field `f` gives its zero point. The tensors cannot tell.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(i32)]
pub enum ZeroRule {
    /// `f`: version 2.
    None = sys::QK_ZERO_RULE_NONE,
    /// `(f + 1) % 2^bits`: AutoGPTQ, and GPTQModel 7 on at 3 bits.
    Wrap = sys::QK_ZERO_RULE_WRAP,
    /// Version 1 from GPTQModel, at 2, 4 and 8 bits.
    Carry = sys::QK_ZERO_RULE_CARRY,
    /// Version 1 from GPTQModel before 7, at 3 bits.
    Carry3 = sys::QK_ZERO_RULE_CARRY3,
}

/// QuIP#'s codebooks.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Codebook {
    /// 2 bits a weight.
    E8P12 = sys::QK_CODEBOOK_E8P12,
    /// 3 bits.
    E8P12Rvq3B = sys::QK_CODEBOOK_E8P12_RVQ3B,
    /// 4 bits.
    E8P12Rvq4B = sys::QK_CODEBOOK_E8P12_RVQ4B,
}

/// Codes that are not integers. `docs/formats.md` lists their values.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
#[repr(i32)]
pub enum CodeType {
    /// FP8.
    E4M3 = sys::QK_CODES_E4M3,
    /// Of MXFP4 and NVFP4.
    E2M1 = sys::QK_CODES_E2M1,
    /// bitsandbytes' usual table.
    Nf4 = sys::QK_CODES_NF4,
    /// Its other one, which is not E2M1.
    Fp4 = sys::QK_CODES_FP4,
    /// The table of GGUF's `IQ4_NL` and `IQ4_XS`.
    Iq4 = sys::QK_CODES_IQ4,
}

/// The types of GGUF that the library computes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
#[repr(i64)]
#[allow(missing_docs, non_camel_case_types, clippy::upper_case_acronyms)] // ggml's own names
pub enum GgmlType {
    Q4_0 = sys::QK_GGML_Q4_0,
    Q4_1 = sys::QK_GGML_Q4_1,
    Q5_0 = sys::QK_GGML_Q5_0,
    Q5_1 = sys::QK_GGML_Q5_1,
    Q8_0 = sys::QK_GGML_Q8_0,
    Q2_K = sys::QK_GGML_Q2_K,
    Q3_K = sys::QK_GGML_Q3_K,
    Q4_K = sys::QK_GGML_Q4_K,
    Q5_K = sys::QK_GGML_Q5_K,
    Q6_K = sys::QK_GGML_Q6_K,
    IQ4_NL = sys::QK_GGML_IQ4_NL,
    IQ4_XS = sys::QK_GGML_IQ4_XS,
    MXFP4 = sys::QK_GGML_MXFP4,
}

/// A layout, with what its tensors cannot tell.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)] // the fields are those of `qk_pack_args`
pub enum Layout {
    /// One code a byte.
    Plain { bits: u8, groups: Groups },
    /// Likewise, for codes that are not integers.
    PlainCodes { code_type: CodeType, groups: Groups },
    /// Early GPTQ.
    Vecquant { bits: u8 },
    /// AutoGPTQ and GPTQModel.
    Gptq { bits: u8, groups: Groups, zero_rule: ZeroRule },
    /// AutoAWQ's "gemm" version.
    Awq,
    /// "pack-quantized".
    CompressedTensors { bits: u8 },
    /// PyTorch's int4, as bytes or as NVIDIA tiles.
    Tinygemm,
    /// AllSpark's plain form.
    AllSpark,
    /// AllSpark's interleaved form, of which `n` rows are real.
    AllSparkN32K16 { n: u32 },
    /// QuIP#. A `residual_scale` of `None` is the codebook's usual one.
    Quip { codebook: Codebook, residual_scale: Option<f64> },
    /// The blocks of a GGUF tensor.
    Gguf { ggml_type: GgmlType },
    /// E4M3 as `u8`. `block` is the rows and columns that share a scale, unless that is a row or all.
    Fp8 { block: Option<(u16, u16)> },
    /// Likewise, as `i8`.
    Int8 { block: Option<(u16, u16)> },
    /// MXFP4, with its scales as `u8`.
    Mxfp4,
    /// NVFP4, with its scales as `u8`.
    Nvfp4,
    /// bitsandbytes' NF4 and FP4.
    Bitsandbytes,
}

/// The arguments that pack one matrix, which are good while this lives.
pub(crate) struct Described<'a> {
    pub(crate) args: sys::qk_pack_args,
    pub(crate) _parts: Vec<sys::qk_part>,
    /// `None` if it borrows the caller's tensors instead.
    pub(crate) _layers: Option<InUse<'a>>,
}

impl Described<'_> {
    pub(crate) fn pack(&self, context: &Context) -> Result<Weights> {
        let (api, mut raw) = (context.api(), null_mut());
        // SAFETY: the tensors are live and have their shapes, and the call keeps no pointer to them.
        api.check(unsafe {
            (api.qk_pack_weights)(context.as_raw(), &self.args, null_mut(), &mut raw)
        })?;
        Weights::adopt(context, raw)
    }
}

impl Layout {
    /// Stacks the matrices by rows.
    pub(crate) fn describe<'a>(self, matrices: &[&'a [Tensor<'a>]], flags: u64) -> Described<'a> {
        let part = |tensors: &&[Tensor<'_>]| sys::qk_part {
            tensor_count: tensors.len().try_into().unwrap_or(i32::MAX),
            tensors: tensors.as_ptr().cast(),
            row_count: if let Self::AllSparkN32K16 { n } = self { n.into() } else { 0 },
            ..Default::default()
        };
        let parts: Vec<_> = matrices.iter().map(part).collect();
        let args = sys::qk_pack_args {
            parts: parts.as_ptr(),
            part_count: parts.len() as i32,
            flags,
            ..self.args()
        };
        Described { args, _parts: parts, _layers: None }
    }

    fn args(self) -> sys::qk_pack_args {
        let with = |layout, bits: u8, group_size| sys::qk_pack_args {
            layout,
            bits: bits.into(),
            group_size,
            ..Default::default()
        };
        let in_blocks = |layout, block: Option<(u16, u16)>| {
            let (rows, columns) = block.unwrap_or_default();
            sys::qk_pack_args { group_rows: rows.into(), ..with(layout, 0, columns.into()) }
        };
        match self {
            Self::Plain { bits, groups } => with(sys::QK_LAYOUT_PLAIN, bits, groups.size()),
            Self::PlainCodes { code_type, groups } => sys::qk_pack_args {
                code_type: code_type as i32,
                ..with(sys::QK_LAYOUT_PLAIN, 0, groups.size())
            },
            Self::Vecquant { bits } => with(sys::QK_LAYOUT_VECQUANT, bits, 0),
            Self::Gptq { bits, groups, zero_rule } => sys::qk_pack_args {
                zero_rule: zero_rule as i32,
                ..with(sys::QK_LAYOUT_GPTQ, bits, groups.size())
            },
            Self::Awq => with(sys::QK_LAYOUT_AWQ, 0, 0),
            Self::CompressedTensors { bits } => with(sys::QK_LAYOUT_COMPRESSED_TENSORS, bits, 0),
            Self::Tinygemm => with(sys::QK_LAYOUT_TINYGEMM, 0, 0),
            Self::AllSpark => with(sys::QK_LAYOUT_ALLSPARK, 0, 0),
            Self::AllSparkN32K16 { .. } => with(sys::QK_LAYOUT_ALLSPARK_N32K16, 0, 0),
            Self::Quip { codebook, residual_scale } => sys::qk_pack_args {
                codebook: codebook as i32,
                residual_scale: residual_scale.unwrap_or(0.0),
                ..with(sys::QK_LAYOUT_QUIP, 0, 0)
            },
            Self::Gguf { ggml_type } => {
                sys::qk_pack_args { ggml_type: ggml_type as i64, ..with(sys::QK_LAYOUT_GGUF, 0, 0) }
            }
            Self::Fp8 { block } => in_blocks(sys::QK_LAYOUT_FP8, block),
            Self::Int8 { block } => in_blocks(sys::QK_LAYOUT_INT8, block),
            Self::Mxfp4 => with(sys::QK_LAYOUT_MXFP4, 0, 0),
            Self::Nvfp4 => with(sys::QK_LAYOUT_NVFP4, 0, 0),
            Self::Bitsandbytes => with(sys::QK_LAYOUT_BITSANDBYTES, 0, 0),
        }
    }
}

/// A slice on the host, with its name in a layout and its shape.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Tensor<'a>(pub(crate) sys::qk_tensor, PhantomData<&'a [u8]>);

impl<'a> Tensor<'a> {
    /// Refuses a shape that is not the slice's.
    pub fn new<T: Element>(name: &'a CStr, data: &'a [T], shape: &[usize]) -> Result<Self> {
        let label = name.to_string_lossy();
        require_length(&label, data.len(), shape)?;
        let tensor = describe(name, data.as_ptr(), shape);
        if shape.len() > tensor.shape.len() {
            return Err(Error::invalid(format!("{label} has too many dimensions: {shape:?}")));
        }
        Ok(Self(tensor, PhantomData))
    }
}

pub(crate) fn describe<T: Element>(name: &CStr, data: *const T, shape: &[usize]) -> sys::qk_tensor {
    sys::qk_tensor {
        dtype: T::DTYPE,
        name: name.as_ptr(),
        data: data.cast_mut().cast(),
        rank: shape.len() as i64,
        shape: std::array::from_fn(|axis| shape.get(axis).map_or(0, |&side| side as i64)),
        ..Default::default()
    }
}

impl Context {
    /// Packs the tensors of one matrix, as they are.
    pub fn import(&self, layout: Layout, tensors: &[Tensor<'_>]) -> Result<Weights> {
        layout.describe(&[tensors], 0).pack(self)
    }

    /// Packs an MLP's gate and its up projection, for [`gemm_fused`](Weights::gemm_fused).
    pub fn import_gated(
        &self,
        layout: Layout,
        gate: &[Tensor<'_>],
        up: &[Tensor<'_>],
    ) -> Result<Weights> {
        layout.describe(&[gate, up], sys::QK_WEIGHTS_GATED).pack(self)
    }
}
