package qkernels

import (
	"errors"
	"runtime"
)

// PerChannel is the GroupSize of one scale a row.
const PerChannel = _QK_PER_CHANNEL

// Format is the shape and the coding of a matrix W.
type Format struct {
	N, K      int // rows, which are outputs, and columns, which are inputs
	Bits      int // of a code: 2, 3, 4, 5, 6 or 8
	GroupSize int // columns that share a scale, of which the last group may have fewer; PerChannel; or 0 with a g_idx
}

// Plain holds quantized tensors, row by row: W = Scales * (Codes - Zeros) + Offsets.
type Plain[S Float] struct {
	Codes   []uint8 // [N, K], one code a byte
	Scales  []S     // [N, groups]
	Zeros   []uint8 // [N, groups], or nil for 2^(Bits - 1)
	Offsets []S     // [N, groups], or nil
	GIdx    []int32 // [K]: the group of each column, or nil if they are in order
}

// Weights is a quantized matrix, packed for one device.
type Weights struct {
	context *Context // nil once closed
	handle  uintptr
	format  Format
	gated   bool
}

// Quantize rounds the floats [N, K] to the nearest codes, with no zero points, and packs them.
func Quantize[T Float](c *Context, weight []T, format Format) (*Weights, error) {
	return quantize(c, weight, format, 0)
}

// QuantizeAsymmetric is Quantize with a zero point for each group.
func QuantizeAsymmetric[T Float](c *Context, weight []T, format Format) (*Weights, error) {
	return quantize(c, weight, format, 1)
}

// FloatFormat is one of the formats that QuantizeTo makes.
type FloatFormat int

// Their codes, and the columns that share a scale.
const (
	FP8   FloatFormat = iota + 1 // E4M3; a row
	MXFP4                        // E2M1; 32
	NVFP4                        // E2M1; 16
	NF4                          // NF4; 64
)

// QuantizeTo is Quantize for codes that are not integers.
func QuantizeTo[T Float](c *Context, weight []T, n, k int, format FloatFormat) (*Weights, error) {
	args, known := map[FloatFormat]qk_quantize_args{
		FP8:   {code_type: _QK_CODES_E4M3, group_size: PerChannel, scale_type: _QK_FLOAT32},
		MXFP4: {code_type: _QK_CODES_E2M1, group_size: 32, scale_type: _QK_FLOAT8_E8M0},
		NVFP4: {code_type: _QK_CODES_E2M1, group_size: 16, scale_type: _QK_FLOAT8_E4M3},
		NF4:   {code_type: _QK_CODES_NF4, group_size: 64, scale_type: _QK_FLOAT32},
	}[format]
	if !known {
		return nil, invalid("format is %d, but must be FP8, MXFP4, NVFP4 or NF4", format)
	}
	return quantizeWith(c, weight, n, k, args)
}

func quantize[T Float](c *Context, weight []T, format Format, asymmetric int32) (*Weights, error) {
	return quantizeWith(c, weight, format.N, format.K, qk_quantize_args{bits: saturate(format.Bits),
		group_size: int64(format.GroupSize), asymmetric: asymmetric})
}

func quantizeWith[T Float](c *Context, weight []T, n, k int, args qk_quantize_args) (*Weights, error) {
	var in inputs
	defer in.pins.Unpin()
	add(&in, "weight", weight, n, k)
	args.struct_size, args.weight = sizeOf[qk_quantize_args](), in.list()
	return in.build(c, func(handle *uintptr) error {
		return qk_quantize_weights(c.handle, &args, defaultStream, handle)
	})
}

// Pack packs tensors that are already quantized, as they are.
func Pack[S Float](c *Context, plain Plain[S], format Format) (*Weights, error) {
	groups, err := rows("scales", len(plain.Scales), format.N)
	if err != nil {
		return nil, err
	}
	tensors := []Tensor{
		NewTensor("codes", plain.Codes, format.N, format.K),
		NewTensor("scales", plain.Scales, format.N, groups),
	}
	if plain.Zeros != nil {
		tensors = append(tensors, NewTensor("zeros", plain.Zeros, format.N, groups))
	}
	if plain.Offsets != nil {
		tensors = append(tensors, NewTensor("offsets", plain.Offsets, format.N, groups))
	}
	if plain.GIdx != nil {
		tensors = append(tensors, NewTensor("g_idx", plain.GIdx, format.K))
	}
	return Import(c, LayoutPlain, Params{Bits: format.Bits, GroupSize: format.GroupSize}, tensors...)
}

// Format tells their shape and coding.
func (w *Weights) Format() Format { return w.format }

// IsGated tells whether the rows are an MLP's gate and then its up projection.
func (w *Weights) IsGated() bool { return w.gated }

// Close waits for the device, and frees the weights.
func (w *Weights) Close() error {
	c := w.context
	if c == nil {
		return nil
	}
	w.context = nil
	return errors.Join(qk_destroy_weights(w.handle), c.release())
}

func (w *Weights) requireOpen() error {
	if w.context == nil {
		return invalid("the weights are closed")
	}
	return nil
}

// inputs collects the tensors that weights are made from, and the first fault among them.
type inputs struct {
	tensors []qk_tensor
	pins    runtime.Pinner
	err     error
}

func add[T Element](in *inputs, name string, values []T, shape ...int) {
	if in.err == nil {
		in.err = requireLength(name, len(values), shape...)
	}
	described := describe[T](pinned(&in.pins, values), shape...)
	described.name = terminated(name)
	in.pins.Pin(described.name)
	in.tensors = append(in.tensors, described)
}

func (in *inputs) list() *qk_tensor {
	in.pins.Pin(&in.tensors[0])
	return &in.tensors[0]
}

func (in *inputs) build(c *Context, function func(handle *uintptr) error) (*Weights, error) {
	if err := errors.Join(c.requireOpen(), in.err); err != nil {
		return nil, err
	}
	return adopt(c, function)
}

// adopt takes over the handle that the function makes.
func adopt(c *Context, function func(handle *uintptr) error) (*Weights, error) {
	w := &Weights{}
	if err := function(&w.handle); err != nil {
		return nil, err
	}
	w.context = c.retain()
	told := qk_weights_format{struct_size: sizeOf[qk_weights_format]()}
	if err := qk_get_weights_format(w.handle, &told); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	w.format = Format{N: int(told.n), K: int(told.k), Bits: int(told.bits), GroupSize: int(told.group_size)}
	w.gated = told.flags&_QK_WEIGHTS_GATED != 0
	return w, nil
}

func describe[T Element](address uintptr, shape ...int) qk_tensor {
	t := qk_tensor{struct_size: sizeOf[qk_tensor](), dtype: typeOf[T](), data: address, rank: int64(len(shape))}
	for axis, side := range shape[:min(len(shape), len(t.shape))] { // the library refuses a higher rank
		t.shape[axis] = int64(side)
	}
	return t
}
