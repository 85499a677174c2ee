package qkernels

import "math"

// Float16 holds the bits of a float16.
type Float16 uint16

// BFloat16 holds the bits of a bfloat16.
type BFloat16 uint16

// Float is a type for weights, scales, biases, x and results.
type Float interface{ Float16 | BFloat16 | float32 }

// Index is a type for the indices of rows.
type Index interface{ int32 | int64 }

// Element is a type for a tensor.
type Element interface {
	Float | uint8 | int8 | int32 | int64
}

func typeOf[T Element]() int32 {
	switch any(T(0)).(type) {
	case Float16:
		return _QK_FLOAT16
	case BFloat16:
		return _QK_BFLOAT16
	case float32:
		return _QK_FLOAT32
	case uint8:
		return _QK_UINT8
	case int8:
		return _QK_INT8
	case int32:
		return _QK_INT32
	default:
		return _QK_INT64
	}
}

const (
	halfSign     = 0x8000
	halfInfinity = 0x7c00
	halfNaN      = 0x7e00
)

// ToFloat16 gives the nearest float16.
func ToFloat16(value float32) Float16 {
	sign := Float16(math.Float32bits(value)>>16) & halfSign
	magnitude := math.Abs(float64(value))
	switch {
	case math.IsNaN(magnitude):
		return halfNaN
	case magnitude >= 0x1p16:
		return sign | halfInfinity
	}
	// Each binade from 2^-14 up has 1024 steps, and the subnormals have those of the lowest.
	binade := math.Ilogb(max(magnitude, 0x1p-14))
	steps := math.RoundToEven(math.Ldexp(magnitude, 10-binade))
	return sign | Float16((binade+14)<<10+int(steps))
}

// Float32 gives the same value, exactly.
func (h Float16) Float32() float32 {
	bits := int(h &^ halfSign)
	binade := max(bits>>10-15, -14)
	magnitude := math.Ldexp(float64(bits-(binade+14)<<10), binade-10)
	if bits == halfInfinity {
		magnitude = math.Inf(1)
	} else if bits > halfInfinity {
		magnitude = math.NaN()
	}
	return float32(math.Copysign(magnitude, float64(int16(h))))
}

// ToBFloat16 gives the nearest bfloat16.
func ToBFloat16(value float32) BFloat16 {
	if math.IsNaN(float64(value)) {
		return 0x7fc0
	}
	bits := math.Float32bits(value)
	return BFloat16((bits + 0x7fff + bits>>16&1) >> 16) // ties go to even
}

// Float32 gives the same value, exactly.
func (h BFloat16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }
