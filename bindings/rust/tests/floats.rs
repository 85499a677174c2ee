//! The 16-bit floats, at every value and between every two.

use qkernels::{Bf16, F16};

fn check_rounding(infinity: u16, widen: fn(u16) -> f32, narrow: fn(f32) -> u16) {
    for bits in 0..infinity - 1 {
        let (low, high) = (widen(bits), widen(bits + 1));
        let middle = low + (high - low) / 2.0;
        assert_eq!(narrow(low), bits);
        assert_eq!(narrow(-low), bits | 0x8000);
        assert_eq!(widen(bits | 0x8000), -low);
        assert_eq!(narrow(middle.next_down()), bits);
        assert_eq!(narrow(middle), bits + bits % 2);
        assert_eq!(narrow(middle.next_up()), bits + 1);
    }
    assert_eq!(narrow(f32::MAX), infinity);
    assert_eq!(widen(infinity), f32::INFINITY);
    assert!(widen(narrow(f32::from_bits(u32::MAX))).is_nan());
}

#[test]
fn float16_rounds_to_nearest_even() {
    assert_eq!([1, 0x3c00, 0x7bff].map(|bits| F16(bits).to_f32()), [5.9604645e-8, 1.0, 65504.0]);
    check_rounding(0x7c00, |bits| F16(bits).to_f32(), |value| F16::from_f32(value).0);
}

#[test]
fn bfloat16_rounds_to_nearest_even() {
    assert_eq!(Bf16(0x3f80).to_f32(), 1.0);
    check_rounding(0x7f80, |bits| Bf16(bits).to_f32(), |value| Bf16::from_f32(value).0);
}
