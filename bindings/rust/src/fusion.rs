//! Products with a norm before them, or an activation or a residual after. `docs/fusion.md` has the
//! formulas.

use crate::{Buffer, Error, Float, Plan, Result, Weights, sys};

/// A function of each sum `v`. Gated weights multiply the gate's by up's sum `u`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `v * sigmoid(v)`.
    Silu,
    /// GELU, by its approximation with tanh.
    GeluTanh,
    /// GELU.
    Gelu,
    /// For gated weights: `v * sigmoid(alpha * v) * (u + 1)`.
    SwigluOai {
        /// 1.702 in gpt-oss.
        alpha: f64,
    },
    /// `max(v, 0)^2`.
    Relu2,
}

/// Each row of `x` is taken as `gain * x / sqrt(mean(x * x) + eps)`.
#[derive(Clone, Copy)]
pub struct Norm<'a, X: Float> {
    /// `[k]`.
    pub gain: &'a Buffer<X>,
    /// Positive.
    pub eps: f64,
}

/// What `x` may be rounded to, where that is faster.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
#[repr(i64)]
pub enum XPrecision {
    /// E4M3.
    Fp8 = sys::QK_X_PRECISION_FP8,
    /// Signed bytes.
    Int8 = sys::QK_X_PRECISION_INT8,
}

impl XPrecision {
    pub(crate) fn from_code(code: i64) -> Option<Self> {
        [Self::Fp8, Self::Int8].into_iter().find(|&precision| precision as i64 == code)
    }
}

/// What [`gemm_fused`](Weights::gemm_fused) does around its product. The default is nothing.
#[derive(Clone, Copy)]
pub struct Fusion<'a, X: Float> {
    /// Before the product.
    pub norm: Option<Norm<'a, X>>,
    /// After the bias. Gated weights need one.
    pub activation: Option<Activation>,
    /// For gated weights: `v` is first held below it, and `u` within it. `None` is 7 for
    /// `SwigluOai`, and no limit for the others.
    pub limit: Option<f64>,
    /// Adds the result to `y`, as to a residual.
    pub add_to_y: bool,
    /// Permits rounding `x`.
    pub x_precision: Option<XPrecision>,
}

impl<X: Float> Default for Fusion<'_, X> {
    fn default() -> Self {
        Self { norm: None, activation: None, limit: None, add_to_y: false, x_precision: None }
    }
}

/// The library would take a 0 for its default.
fn nonzero(name: &str, value: f64) -> Result<f64> {
    if value == 0.0 {
        return Err(Error::invalid(format!("{name} is 0, but must be positive")));
    }
    Ok(value)
}

/// The C fields `activation`, `alpha` and `limit`.
pub(crate) fn activation_fields(
    activation: Option<Activation>,
    limit: Option<f64>,
) -> Result<(i32, f64, f64)> {
    let (kind, alpha) = match activation {
        None => (0, 0.0),
        Some(Activation::Silu) => (sys::QK_ACTIVATION_SILU, 0.0),
        Some(Activation::GeluTanh) => (sys::QK_ACTIVATION_GELU_TANH, 0.0),
        Some(Activation::Gelu) => (sys::QK_ACTIVATION_GELU, 0.0),
        Some(Activation::SwigluOai { alpha }) => {
            (sys::QK_ACTIVATION_SWIGLU_OAI, nonzero("alpha", alpha)?)
        }
        Some(Activation::Relu2) => (sys::QK_ACTIVATION_RELU2, 0.0),
    };
    Ok((kind, alpha, limit.map_or(Ok(0.0), |limit| nonzero("limit", limit))?))
}

impl Weights {
    /// Enqueues `y = activation(norm(x) * W^T + bias)`. Gated weights give `y` of `[m, n / 2]`.
    pub fn gemm_fused<X: Float, Y: Float>(
        &self,
        x: &Buffer<X>,
        bias: Option<&Buffer<Y>>,
        y: &mut Buffer<Y>,
        fusion: Fusion<'_, X>,
    ) -> Result<()> {
        // SAFETY: `describe_fused` has checked the buffers.
        unsafe { self.submit(&self.describe_fused(x, bias, y, fusion)?) }
    }

    /// What [`gemm_fused`](Self::gemm_fused) would do.
    pub fn plan<X: Float, Y: Float>(
        &self,
        x: &Buffer<X>,
        bias: Option<&Buffer<Y>>,
        y: &Buffer<Y>,
        fusion: Fusion<'_, X>,
    ) -> Result<Plan> {
        let (api, args) = (self.context().api(), self.describe_fused(x, bias, y, fusion)?);
        // SAFETY: the handle is live, and planning follows no pointer.
        Plan::ask(api, |plan| unsafe { (api.qk_plan_gemm)(self.as_raw(), &args, plan) })
    }

    fn describe_fused<X: Float, Y: Float>(
        &self,
        x: &Buffer<X>,
        bias: Option<&Buffer<Y>>,
        y: &Buffer<Y>,
        fusion: Fusion<'_, X>,
    ) -> Result<sys::qk_gemm_args> {
        let mut args = self.describe(x, bias, y, 0)?;
        if let Some(Norm { gain, eps }) = fusion.norm {
            args.norm_gain = gain.operand("gain", &[self.format().k], self.context())?.cast();
            args.norm_eps = eps;
        }
        (args.activation, args.alpha, args.limit) =
            activation_fields(fusion.activation, fusion.limit)?;
        if fusion.add_to_y {
            args.addend = args.y;
        }
        args.x_precision = fusion.x_precision.map_or(0, |precision| precision as i64);
        Ok(args)
    }
}
