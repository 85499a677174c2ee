package qkernels

// Layout is a way to store a quantized matrix. docs/layouts.md lists each one's tensors.
type Layout int32

// The layouts of the C interface, with the fields of Params that each needs.
const (
	LayoutPlain             Layout = _QK_LAYOUT_PLAIN    // Bits or CodeType, GroupSize
	LayoutVecquant          Layout = _QK_LAYOUT_VECQUANT // Bits
	LayoutGPTQ              Layout = _QK_LAYOUT_GPTQ     // Bits, GroupSize, ZeroRule
	LayoutAWQ               Layout = _QK_LAYOUT_AWQ
	LayoutCompressedTensors Layout = _QK_LAYOUT_COMPRESSED_TENSORS // Bits
	LayoutTinygemm          Layout = _QK_LAYOUT_TINYGEMM
	LayoutAllSpark          Layout = _QK_LAYOUT_ALLSPARK
	LayoutAllSparkN32K16    Layout = _QK_LAYOUT_ALLSPARK_N32K16 // N
	LayoutQuIP              Layout = _QK_LAYOUT_QUIP            // Codebook
	LayoutGGUF              Layout = _QK_LAYOUT_GGUF            // GGMLType
	// These take 8-bit floats as uint8. The first two need GroupRows and GroupSize for scales in blocks.
	LayoutFP8          Layout = _QK_LAYOUT_FP8
	LayoutInt8         Layout = _QK_LAYOUT_INT8
	LayoutMXFP4        Layout = _QK_LAYOUT_MXFP4
	LayoutNVFP4        Layout = _QK_LAYOUT_NVFP4
	LayoutBitsandbytes Layout = _QK_LAYOUT_BITSANDBYTES
)

// CodeType is the value of each code of the plain layout. The zero value is integers.
type CodeType int32

// docs/formats.md lists their values.
const (
	CodesE4M3 CodeType = _QK_CODES_E4M3
	CodesE2M1 CodeType = _QK_CODES_E2M1
	CodesNF4  CodeType = _QK_CODES_NF4
	CodesFP4  CodeType = _QK_CODES_FP4 // bitsandbytes' table, which is not E2M1
	CodesIQ4  CodeType = _QK_CODES_IQ4
)

// GGMLType is the type of a tensor of GGUF.
type GGMLType int64

// Those that the library computes.
const (
	GGMLQ4_0   GGMLType = _QK_GGML_Q4_0
	GGMLQ4_1   GGMLType = _QK_GGML_Q4_1
	GGMLQ5_0   GGMLType = _QK_GGML_Q5_0
	GGMLQ5_1   GGMLType = _QK_GGML_Q5_1
	GGMLQ8_0   GGMLType = _QK_GGML_Q8_0
	GGMLQ2_K   GGMLType = _QK_GGML_Q2_K
	GGMLQ3_K   GGMLType = _QK_GGML_Q3_K
	GGMLQ4_K   GGMLType = _QK_GGML_Q4_K
	GGMLQ5_K   GGMLType = _QK_GGML_Q5_K
	GGMLQ6_K   GGMLType = _QK_GGML_Q6_K
	GGMLIQ4_NL GGMLType = _QK_GGML_IQ4_NL
	GGMLIQ4_XS GGMLType = _QK_GGML_IQ4_XS
	GGMLMXFP4  GGMLType = _QK_GGML_MXFP4
)

// ZeroRule is how a GPTQ checkpoint's stored field f gives its zero point. The tensors cannot tell.
type ZeroRule int32

// The rules, and the files that need them.
const (
	ZeroRuleNone   ZeroRule = _QK_ZERO_RULE_NONE   // f: version 2
	ZeroRuleWrap   ZeroRule = _QK_ZERO_RULE_WRAP   // (f + 1) % 2^Bits: AutoGPTQ, and GPTQModel 7 on at 3 bits
	ZeroRuleCarry  ZeroRule = _QK_ZERO_RULE_CARRY  // version 1 from GPTQModel, at 2, 4 and 8 bits
	ZeroRuleCarry3 ZeroRule = _QK_ZERO_RULE_CARRY3 // version 1 from GPTQModel before 7, at 3 bits
)

// Codebook is one of QuIP#'s.
type Codebook int32

// These take 2, 3 and 4 bits a weight.
const (
	E8P12      Codebook = _QK_CODEBOOK_E8P12
	E8P12RVQ3B Codebook = _QK_CODEBOOK_E8P12_RVQ3B
	E8P12RVQ4B Codebook = _QK_CODEBOOK_E8P12_RVQ4B
)

// Params holds what a layout's tensors cannot tell. Leave the rest zero.
type Params struct {
	Bits, GroupSize int
	N               int // the rows to keep, where a layout pads them; 0: all
	ZeroRule        ZeroRule
	Codebook        Codebook
	ResidualScale   float64 // 0: the codebook's usual one
	GGMLType        GGMLType
	CodeType        CodeType
	GroupRows       int // the rows that share a scale, where scales are in blocks
}

// Tensor is a slice with its name in a layout and its shape.
type Tensor struct{ addTo func(*inputs) }

// NewTensor refers to the values, and does not copy them.
func NewTensor[T Element](name string, values []T, shape ...int) Tensor {
	return Tensor{func(in *inputs) { add(in, name, values, shape...) }}
}

// Import packs the tensors of one matrix, as they are.
func Import(c *Context, layout Layout, params Params, tensors ...Tensor) (*Weights, error) {
	return stack(c, layout, params, 0, tensors)
}

// ImportGated packs an MLP's gate and its up projection, for GemmFused.
func ImportGated(c *Context, layout Layout, params Params, gate, up []Tensor) (*Weights, error) {
	return stack(c, layout, params, _QK_WEIGHTS_GATED, gate, up)
}

func stack(c *Context, layout Layout, params Params, flags uint64, matrices ...[]Tensor) (*Weights, error) {
	var in inputs
	defer in.pins.Unpin()
	return in.pack(c, in.matrices(layout, params, flags, matrices...))
}

// matrices gives the arguments that stack them by rows, and notes any fault.
func (in *inputs) matrices(layout Layout, params Params, flags uint64, matrices ...[]Tensor) *qk_pack_args {
	parts := make([]qk_part, len(matrices))
	in.pins.Pin(&parts[0])
	for part, tensors := range matrices {
		if len(tensors) == 0 {
			in.err = invalid("there are no tensors")
			return nil
		}
		in.tensors = nil
		for i, each := range tensors {
			if each.addTo == nil {
				in.err = invalid("tensor %d was not made by NewTensor", i)
				return nil
			}
			each.addTo(in)
		}
		parts[part] = qk_part{struct_size: sizeOf[qk_part](), tensor_count: saturate(len(tensors)), tensors: in.list(),
			row_count: int64(params.N)}
	}
	args := &qk_pack_args{struct_size: sizeOf[qk_pack_args](), layout: int32(layout), flags: flags,
		parts: &parts[0], part_count: int32(len(parts)),
		bits: saturate(params.Bits), group_size: int64(params.GroupSize), zero_rule: int32(params.ZeroRule),
		codebook: int32(params.Codebook), residual_scale: params.ResidualScale, ggml_type: int64(params.GGMLType),
		code_type: int32(params.CodeType), group_rows: saturate(params.GroupRows)}
	in.pins.Pin(args)
	return args
}

func (in *inputs) pack(c *Context, args *qk_pack_args) (*Weights, error) {
	return in.build(c, func(handle *uintptr) error { return qk_pack_weights(c.handle, args, defaultStream, handle) })
}
