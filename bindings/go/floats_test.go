package qkernels

import (
	"math"
	"testing"
)

// Tries every value, and the midpoint between every two.
func checkRounding[H Float16 | BFloat16](t *testing.T, infinity H, widen func(H) float32, narrow func(float32) H) {
	expect := func(value float32, want H) {
		if got := narrow(value); got != want {
			t.Fatalf("%g became %#x, not %#x", value, got, want)
		}
	}
	for bits := H(0); bits < infinity-1; bits++ {
		low, high := widen(bits), widen(bits+1)
		middle := low + (high-low)/2
		expect(low, bits)
		expect(widen(bits|0x8000), bits|0x8000)
		expect(math.Nextafter32(middle, low), bits)
		expect(middle, bits+bits%2)
		expect(math.Nextafter32(middle, high), bits+1)
	}
	expect(math.MaxFloat32, infinity)
	expect(widen(infinity), infinity)
	if nan := widen(narrow(math.Float32frombits(math.MaxUint32))); !math.IsNaN(float64(nan)) {
		t.Errorf("NaN became %g", nan)
	}
}

func TestFloat16RoundsToNearestEven(t *testing.T) {
	for bits, want := range map[Float16]float32{1: 0x1p-24, 0xbc00: -1, 0x7bff: 65504} {
		if got := bits.Float32(); got != want {
			t.Errorf("%#x is %g, not %g", bits, got, want)
		}
	}
	checkRounding(t, halfInfinity, Float16.Float32, ToFloat16)
}

func TestBFloat16RoundsToNearestEven(t *testing.T) {
	checkRounding(t, 0x7f80, BFloat16.Float32, ToBFloat16)
}
