//! A layer of experts in one call. `docs/experts.md` has its promises.

use std::ptr::{null, null_mut};

use crate::fusion::activation_fields;
use crate::layouts::{Described, describe};
use crate::weights::rows;
use crate::{
    Activation, Buffer, Checkpoint, Context, Float, Index, Layout, Plan, Result, Tensor, Weights,
    XPrecision, sys,
};

/// One expert. A `Matrix` is the name of a checkpoint's layer, or a slice of tensors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expert<'a, Matrix> {
    /// `None` if the experts are not gated.
    pub gate: Option<Matrix>,
    /// `[width, hidden]`, as the gate is.
    pub up: Matrix,
    /// `[hidden, width]`.
    pub down: Matrix,
    /// Of the gate, up and down.
    pub biases: [Option<&'a [f32]>; 3],
}

/// One of an expert's two packed matrices.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(i32)]
pub enum Projection {
    /// After the rows of any gate.
    Up = sys::QK_PROJECTION_UP,
    /// `[hidden, width]`.
    Down = sys::QK_PROJECTION_DOWN,
}

/// What a layer's experts compute.
#[derive(Clone, Copy, Debug)]
pub struct Mixture {
    /// Between up and down.
    pub activation: Activation,
    /// As in [`Fusion`](crate::Fusion).
    pub limit: Option<f64>,
    /// Whether the router's weight multiplies an expert's input, and not its output.
    pub weight_on_input: bool,
}

/// The router's choices for each token. An id of -1 is skipped.
#[derive(Clone, Copy)]
pub struct Routing<'a, I: Index> {
    /// `[tokens, top_k]`.
    pub ids: &'a Buffer<I>,
    /// Likewise.
    pub weights: &'a Buffer<f32>,
    /// From 1 to 32.
    pub top_k: u8,
    /// For expert parallelism: each id's place among these experts, or -1.
    pub expert_map: Option<&'a Buffer<i32>>,
}

/// What else [`run`](Experts::run) does. The default is nothing.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct MoeOptions {
    /// Adds the result to `y`, as to the output of shared experts.
    pub add_to_y: bool,
    /// `y` has a row for each of a token's choices, and none are added up.
    pub unsummed: bool,
    /// Permits rounding the inputs of both products.
    pub x_precision: Option<XPrecision>,
}

/// The experts of one layer, packed for one device. Threads may share them.
pub struct Experts {
    context: Context,
    raw: *mut sys::qk_experts,
    hidden: usize,
}

// SAFETY: the library lets any number of threads share experts.
unsafe impl Send for Experts {}
// SAFETY: likewise.
unsafe impl Sync for Experts {}

/// The arguments that pack one expert.
struct Source<'a> {
    up: Described<'a>,
    down: Described<'a>,
    biases: [Option<sys::qk_tensor>; 3],
}

impl<'a> Source<'a> {
    /// `stack` describes some matrices as one, with these flags.
    fn new<Matrix: Copy>(
        expert: &Expert<'a, Matrix>,
        stack: impl Fn(&[Matrix], u64) -> Result<Described<'a>>,
    ) -> Result<Self> {
        Ok(Self {
            up: match expert.gate {
                Some(gate) => stack(&[gate, expert.up], sys::QK_WEIGHTS_GATED)?,
                None => stack(&[expert.up], 0)?,
            },
            down: stack(&[expert.down], 0)?,
            biases: expert.biases.map(|bias| bias.map(|b| describe(c"", b.as_ptr(), &[b.len()]))),
        })
    }

    fn of_tensors(layout: Layout, expert: &Expert<'a, &'a [Tensor<'a>]>) -> Result<Self> {
        Self::new(expert, |matrices, flags| Ok(layout.describe(matrices, flags)))
    }

    fn as_struct(&self) -> sys::qk_expert {
        let [gate_bias, up_bias, down_bias] =
            self.biases.each_ref().map(|bias| bias.as_ref().map_or(null(), std::ptr::from_ref));
        let (up, down) = (&self.up.args, &self.down.args);
        sys::qk_expert { up, down, gate_bias, up_bias, down_bias, ..Default::default() }
    }
}

impl Checkpoint {
    /// Packs the experts of one layer. They may outlive `self`.
    pub fn pack_experts(
        &self,
        context: &Context,
        experts: &[Expert<'_, &str>],
        mixture: Mixture,
    ) -> Result<Experts> {
        let stack = |layers: &[&str], flags| self.describe(layers, flags);
        Experts::pack(context, experts.iter().map(|expert| Source::new(expert, stack)), mixture)
    }
}

impl Context {
    /// Packs the experts of one layer from their tensors, as they are.
    pub fn import_experts(
        &self,
        layout: Layout,
        experts: &[Expert<'_, &[Tensor<'_>]>],
        mixture: Mixture,
    ) -> Result<Experts> {
        let sources = experts.iter().map(|expert| Source::of_tensors(layout, expert));
        Experts::pack(self, sources, mixture)
    }
}

impl Experts {
    fn pack<'a>(
        context: &Context,
        sources: impl Iterator<Item = Result<Source<'a>>>,
        mixture: Mixture,
    ) -> Result<Self> {
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let each: Vec<_> = sources.iter().map(Source::as_struct).collect();
        let (activation, alpha, limit) =
            activation_fields(Some(mixture.activation), mixture.limit)?;
        let args = sys::qk_experts_args {
            count: each.len().try_into().unwrap_or(i32::MAX),
            activation,
            flags: if mixture.weight_on_input { sys::QK_EXPERTS_WEIGHT_ON_INPUT } else { 0 },
            alpha,
            limit,
            experts: each.as_ptr(),
            ..Default::default()
        };
        let (api, mut raw, mut info) = (context.api(), null_mut(), sys::qk_experts_info::default());
        // SAFETY: the sources keep what `each` points to, and the call keeps no pointer to them.
        api.check(unsafe { (api.qk_pack_experts)(context.as_raw(), &args, null_mut(), &mut raw) })?;
        // Made first, so that a failure frees the handle.
        let mut packed = Self { context: context.clone(), raw, hidden: 0 };
        // SAFETY: the handle is live.
        api.check(unsafe { (api.qk_get_experts_info)(raw, &mut info) })?;
        packed.hidden = info.hidden_size as usize;
        Ok(packed)
    }

    /// The columns of `x` and of `y`.
    pub fn hidden_size(&self) -> usize {
        self.hidden
    }

    /// Enqueues `y` = the weighted sum of each token's experts. A bad id is skipped, and on a GPU
    /// fails the next [`synchronize`](Context::synchronize) in place of this call.
    pub fn run<X: Float, I: Index, Y: Float>(
        &self,
        x: &Buffer<X>,
        routing: Routing<'_, I>,
        y: &mut Buffer<Y>,
        options: MoeOptions,
    ) -> Result<()> {
        let (api, args) = (self.context.api(), self.describe(x, routing, y, options)?);
        // SAFETY: the buffers have their shapes, and wait for the device before they are freed.
        api.check(unsafe { (api.qk_moe)(self.raw, &args, null_mut()) })
    }

    /// What [`run`](Self::run) would do.
    pub fn plan<X: Float, I: Index, Y: Float>(
        &self,
        x: &Buffer<X>,
        routing: Routing<'_, I>,
        y: &Buffer<Y>,
        options: MoeOptions,
    ) -> Result<Plan> {
        let (api, args) = (self.context.api(), self.describe(x, routing, y, options)?);
        // SAFETY: the handle is live, and planning follows no pointer.
        Plan::ask(api, |plan| unsafe { (api.qk_plan_moe)(self.raw, &args, plan) })
    }

    /// Checks the buffers of a call.
    fn describe<X: Float, I: Index, Y: Float>(
        &self,
        x: &Buffer<X>,
        routing: Routing<'_, I>,
        y: &Buffer<Y>,
        options: MoeOptions,
    ) -> Result<sys::qk_moe_args> {
        let (tokens, context) = (rows("x", x.len(), self.hidden)?, &self.context);
        let choices = [tokens, routing.top_k.into()];
        let y_rows = if options.unsummed { tokens * choices[1] } else { tokens };
        let y = y.operand("y", &[y_rows, self.hidden], context)?.cast();
        let mut args = sys::qk_moe_args {
            x_type: X::DTYPE,
            y_type: Y::DTYPE,
            id_type: I::DTYPE,
            top_k: routing.top_k.into(),
            tokens: tokens as i64,
            x: x.operand("x", &[x.len()], context)?.cast(),
            ids: routing.ids.operand("ids", &choices, context)?.cast(),
            weights: routing.weights.operand("weights", &choices, context)?.cast(),
            y,
            addend: if options.add_to_y { y } else { null() },
            flags: if options.unsummed { sys::QK_MOE_UNSUMMED } else { 0 },
            x_precision: options.x_precision.map_or(0, |precision| precision as i64),
            ..Default::default()
        };
        if let Some(map) = routing.expert_map {
            args.expert_map = map.operand("expert_map", &[map.len().max(1)], context)?;
            args.map_length = map.len() as i64;
        }
        Ok(args)
    }

    /// Gives one expert new tensors, which must fit the layer's formats, after the work enqueued so
    /// far. A refusal changes nothing.
    pub fn replace(
        &mut self,
        index: u16,
        layout: Layout,
        expert: &Expert<'_, &[Tensor<'_>]>,
    ) -> Result<()> {
        let (api, source) = (self.context.api(), Source::of_tensors(layout, expert)?);
        // SAFETY: the source keeps what the struct points to, and no other thread has the experts.
        api.check(unsafe {
            (api.qk_pack_expert)(self.raw, index.into(), &source.as_struct(), null_mut())
        })
    }

    /// One matrix of one expert, as floats.
    pub fn dequantize<T: Float>(&self, index: u16, projection: Projection) -> Result<Vec<T>> {
        let (api, mut raw) = (self.context.api(), null_mut());
        // SAFETY: the handle is live.
        api.check(unsafe {
            (api.qk_get_expert_weights)(self.raw, index.into(), projection as i32, &mut raw)
        })?;
        Weights::adopt(&self.context, raw)?.dequantize()
    }

    /// The handle, for calls through [`api`](crate::api). It lives as long as `self`.
    pub fn as_raw(&self) -> *mut sys::qk_experts {
        self.raw
    }
}

impl Drop for Experts {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use, and the library waits for the device.
        unsafe { (self.context.api().qk_destroy_experts)(self.raw) };
    }
}
