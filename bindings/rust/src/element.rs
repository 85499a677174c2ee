//! The types of elements, with the two 16-bit floats that stable Rust lacks.

use crate::sys;

/// A float16, as its bits.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct F16(pub u16);

/// A bfloat16, as its bits.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Bf16(pub u16);

mod sealed {
    pub trait Sealed {}
}

/// A type that the library knows. Any bits are a valid value of it.
pub trait Element: Copy + Default + Send + Sync + sealed::Sealed {
    /// Its `qk_dtype`.
    const DTYPE: i32;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: i32 = sys::$dtype;
        }
    )*};
}

elements!(F16 => QK_FLOAT16, Bf16 => QK_BFLOAT16, f32 => QK_FLOAT32);
elements!(u8 => QK_UINT8, i8 => QK_INT8, i32 => QK_INT32, i64 => QK_INT64);

/// A type for weights, scales, biases, x and results.
pub trait Float: Element {}
impl Float for F16 {}
impl Float for Bf16 {}
impl Float for f32 {}

/// A type for the indices of rows.
pub trait Index: Element + Into<i64> {}
impl Index for i32 {}
impl Index for i64 {}

/// Drops the lowest `count` bits, rounding to nearest and ties to even.
fn round_off(bits: u32, count: u32) -> u32 {
    (bits + (1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

impl F16 {
    const SIGN: u16 = 0x8000;
    const INFINITY: u16 = 0x7c00;
    const NAN: u16 = 0x7e00;
    const SMALLEST_NORMAL: u16 = 0x0400;
    const SUBNORMAL_STEP: f32 = 1.0 / (1 << 24) as f32;
    /// The difference between the exponents' biases, in its place in a float32.
    const REBIAS: u32 = (127 - 15) << 23;

    /// The nearest float16.
    pub fn from_f32(value: f32) -> Self {
        let steps = value.abs() / Self::SUBNORMAL_STEP;
        let magnitude = if value.is_nan() {
            Self::NAN
        } else if steps < Self::SMALLEST_NORMAL.into() {
            steps.round_ties_even() as u16
        } else {
            round_off(value.abs().to_bits() - Self::REBIAS, 13).min(Self::INFINITY.into()) as u16
        };
        Self(magnitude | (value.to_bits() >> 16) as u16 & Self::SIGN)
    }

    /// The same value, exactly.
    pub fn to_f32(self) -> f32 {
        let magnitude = match self.0 & !Self::SIGN {
            steps @ ..Self::SMALLEST_NORMAL => f32::from(steps) * Self::SUBNORMAL_STEP,
            bits @ Self::SMALLEST_NORMAL..Self::INFINITY => {
                f32::from_bits((u32::from(bits) << 13) + Self::REBIAS)
            }
            Self::INFINITY => f32::INFINITY,
            _ => f32::NAN,
        };
        if self.0 & Self::SIGN == 0 { magnitude } else { -magnitude }
    }
}

impl Bf16 {
    /// The nearest bfloat16.
    pub fn from_f32(value: f32) -> Self {
        let bits = if value.is_nan() { f32::NAN } else { value }.to_bits();
        Self(round_off(bits, 16) as u16)
    }

    /// The same value, exactly.
    pub fn to_f32(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }
}
