//! A layer of experts in one call. `docs/experts.md` has its promises.

use std::ptr::{null, null_mut};

use crate::checkpoint::Described;
use crate::fusion::activation_fields;
use crate::layouts::describe;
use crate::weights::rows;
use crate::{Activation, Buffer, Checkpoint, Context, Float, Index, Result, Weights, sys};

/// One expert's layers in a checkpoint, and any biases.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expert<'a> {
    /// `None` if the experts are not gated.
    pub gate: Option<&'a str>,
    /// `[width, hidden]`, as the gate is.
    pub up: &'a str,
    /// `[hidden, width]`.
    pub down: &'a str,
    /// Of the gate, up and down.
    pub biases: [Option<&'a [f32]>; 3],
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

impl Checkpoint {
    /// Packs the experts of one layer. They may outlive `self`.
    pub fn pack_experts(
        &self,
        context: &Context,
        experts: &[Expert<'_>],
        mixture: Mixture,
    ) -> Result<Experts> {
        let sources = experts.iter().map(|expert| self.source(expert));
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
        let (api, mut raw, mut down) = (context.api(), null_mut(), null_mut());
        // SAFETY: the sources keep what `each` points to, and the call keeps no pointer to them.
        api.check(unsafe { (api.qk_pack_experts)(context.as_raw(), &args, null_mut(), &mut raw) })?;
        // Made first, so that a failure frees the handle.
        let mut packed = Experts { context: context.clone(), raw, hidden: 0 };
        // SAFETY: the handle is live.
        api.check(unsafe {
            (api.qk_get_expert_weights)(raw, 0, sys::QK_PROJECTION_DOWN, &mut down)
        })?;
        packed.hidden = Weights::adopt(context, down)?.format().n;
        Ok(packed)
    }

    fn source(&self, expert: &Expert<'_>) -> Result<Source<'_>> {
        Ok(Source {
            up: match expert.gate {
                Some(gate) => self.describe(&[gate, expert.up], sys::QK_WEIGHTS_GATED)?,
                None => self.describe(&[expert.up], 0)?,
            },
            down: self.describe(&[expert.down], 0)?,
            biases: expert.biases.map(|bias| bias.map(|b| describe(c"", b.as_ptr(), &[b.len()]))),
        })
    }
}

struct Source<'a> {
    up: Described<'a>,
    down: Described<'a>,
    biases: [Option<sys::qk_tensor>; 3],
}

impl Source<'_> {
    fn as_struct(&self) -> sys::qk_expert {
        let [gate_bias, up_bias, down_bias] =
            self.biases.each_ref().map(|bias| bias.as_ref().map_or(null(), std::ptr::from_ref));
        let (up, down) = (&self.up.args, &self.down.args);
        sys::qk_expert { up, down, gate_bias, up_bias, down_bias, ..Default::default() }
    }
}

impl Experts {
    /// The columns of `x` and of `y`.
    pub fn hidden_size(&self) -> usize {
        self.hidden
    }

    /// Enqueues `y` = the weighted sum of each token's experts, which `add_to_y` adds to what is
    /// there. A bad id is skipped, and on a GPU fails the next [`synchronize`](Context::synchronize)
    /// in place of this call.
    pub fn run<X: Float, I: Index, Y: Float>(
        &self,
        x: &Buffer<X>,
        routing: Routing<'_, I>,
        y: &mut Buffer<Y>,
        add_to_y: bool,
    ) -> Result<()> {
        let (tokens, context) = (rows("x", x.len(), self.hidden)?, &self.context);
        let choices = [tokens, routing.top_k.into()];
        let y = y.operand("y", &[tokens, self.hidden], context)?.cast();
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
            addend: if add_to_y { y } else { null() },
            ..Default::default()
        };
        if let Some(map) = routing.expert_map {
            args.expert_map = map.operand("expert_map", &[map.len().max(1)], context)?;
            args.map_length = map.len() as i64;
        }
        // SAFETY: the buffers have these shapes, and wait for the device before they are freed.
        context.api().check(unsafe { (context.api().qk_moe)(self.raw, &args, null_mut()) })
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
