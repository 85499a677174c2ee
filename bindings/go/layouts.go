package qkernels

import "unsafe"

// Layout is a way to store a quantized matrix. docs/layouts.md lists each one's tensors.
type Layout int32

// The layouts of the C interface, with the fields of Params that each needs.
const (
	LayoutPlain             Layout = 1 // Bits, GroupSize
	LayoutVecquant          Layout = 2 // Bits
	LayoutGPTQ              Layout = 3 // Bits, GroupSize, ZeroRule
	LayoutAWQ               Layout = 4
	LayoutCompressedTensors Layout = 5 // Bits
	LayoutTinygemm          Layout = 6
	LayoutAllSpark          Layout = 7
	LayoutAllSparkN32K16    Layout = 8 // N
	LayoutQuIP              Layout = 9 // Codebook
)

// ZeroRule is how a GPTQ checkpoint's stored field f gives its zero point. The tensors cannot tell.
type ZeroRule int32

// The rules, and the files that need them.
const (
	ZeroRuleNone   ZeroRule = 1 // f: version 2
	ZeroRuleWrap   ZeroRule = 2 // (f + 1) % 2^Bits: AutoGPTQ, and GPTQModel 7 on at 3 bits
	ZeroRuleCarry  ZeroRule = 3 // version 1 from GPTQModel, at 2, 4 and 8 bits
	ZeroRuleCarry3 ZeroRule = 4 // version 1 from GPTQModel before 7, at 3 bits
)

// Codebook is one of QuIP#'s.
type Codebook int32

// These take 2, 3 and 4 bits a weight.
const (
	E8P12      Codebook = 1
	E8P12RVQ3B Codebook = 2
	E8P12RVQ4B Codebook = 3
)

// Params holds what a layout's tensors cannot tell. Leave the rest zero.
type Params struct {
	Bits, GroupSize int
	N               int // the rows to keep, where a layout pads them; 0: all
	ZeroRule        ZeroRule
	Codebook        Codebook
	ResidualScale   float64 // 0: the codebook's usual one
}

// Tensor is a slice with its name in a layout and its shape.
type Tensor struct{ addTo func(*inputs) }

// NewTensor refers to the values, and does not copy them.
func NewTensor[T Element](name string, values []T, shape ...int) Tensor {
	return Tensor{func(in *inputs) { add(in, name, values, shape...) }}
}

// Import packs the tensors of one matrix, as they are.
func Import(c *Context, layout Layout, params Params, tensors ...Tensor) (*Weights, error) {
	if len(tensors) == 0 {
		return nil, invalid("there are no tensors")
	}
	var in inputs
	defer in.pins.Unpin()
	for i, each := range tensors {
		if each.addTo == nil {
			return nil, invalid("tensor %d was not made by NewTensor", i)
		}
		each.addTo(&in)
	}
	whole := &part{structSize: sizeOf[part](), tensorCount: saturate(len(tensors)), tensors: in.list(),
		rowCount: int64(params.N)}
	in.pins.Pin(whole)
	args := packArgs{structSize: sizeOf[packArgs](), layout: int32(layout), parts: whole, partCount: 1,
		bits: saturate(params.Bits), groupSize: int64(params.GroupSize), zeroRule: int32(params.ZeroRule),
		codebook: int32(params.Codebook), residualScale: params.ResidualScale}
	return in.build(c, qk.packWeights, unsafe.Pointer(&args))
}
