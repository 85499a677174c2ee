//! What a call would do.

use crate::library::text;
use crate::{Result, XPrecision, sys};

/// How a product, or a layer of experts, would run.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// For people to read. The names change between releases.
    pub kernel: String,
    /// The kernels that it enqueues on a GPU.
    pub launches: usize,
    /// What `x` would be rounded to, if anything.
    pub x_precision: Option<XPrecision>,
}

impl Plan {
    /// `fill` is a call of the library.
    pub(crate) fn ask(
        api: &sys::Api,
        fill: impl FnOnce(&mut sys::qk_gemm_plan) -> i32,
    ) -> Result<Self> {
        let mut told = sys::qk_gemm_plan::default();
        api.check(fill(&mut told))?;
        Ok(Self {
            // SAFETY: the name is terminated.
            kernel: unsafe { text(told.kernel.as_ptr()) },
            launches: told.launches as usize,
            x_precision: XPrecision::from_code(told.x_precision),
        })
    }
}
