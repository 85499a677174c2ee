package qkernels

// Activation is a function of each sum v. Gated weights multiply the gate's by up's sum u.
type Activation int32

// docs/fusion.md has their formulas. The zero value is none.
const (
	SiLU      Activation = _QK_ACTIVATION_SILU
	GELUTanh  Activation = _QK_ACTIVATION_GELU_TANH
	GELU      Activation = _QK_ACTIVATION_GELU
	SwiGLUOAI Activation = _QK_ACTIVATION_SWIGLU_OAI // for gated weights only
	ReLU2     Activation = _QK_ACTIVATION_RELU2
)

// XPrecision is what x may be rounded to, where that is faster.
type XPrecision int64

// The zero value takes x as it is.
const (
	XFP8  XPrecision = _QK_X_PRECISION_FP8
	XInt8 XPrecision = _QK_X_PRECISION_INT8
)

// Fusion is what GemmFused does around its product. The zero value is nothing.
type Fusion[X Float] struct {
	NormGain   *Buffer[X] // [K]: each row of x is taken as NormGain * x / sqrt(mean(x * x) + NormEps)
	NormEps    float64
	Activation Activation // after the bias; gated weights need one
	Alpha      float64    // of SwiGLUOAI; 0: 1.702
	Limit      float64    // for gated weights: v is first held below it, and u within it; 0: 7 for SwiGLUOAI, else none
	AddToY     bool       // adds the result to y, as to a residual
	XPrecision XPrecision
}

// GemmFused enqueues y = activation(norm(x) * W^T + bias). Gated weights give y of [m, N / 2].
func GemmFused[X, Y Float](w *Weights, x *Buffer[X], bias, y *Buffer[Y], fusion Fusion[X]) error {
	args, err := describeFused(w, x, bias, y, fusion)
	if err != nil {
		return err
	}
	return qk_gemm(w.handle, &args, defaultStream)
}

// PlanGemm tells what GemmFused would do.
func PlanGemm[X, Y Float](w *Weights, x *Buffer[X], bias, y *Buffer[Y], fusion Fusion[X]) (Plan, error) {
	args, err := describeFused(w, x, bias, y, fusion)
	if err != nil {
		return Plan{}, err
	}
	return askPlan(func(plan *qk_gemm_plan) error { return qk_plan_gemm(w.handle, &args, plan) })
}

func describeFused[X, Y Float](w *Weights, x *Buffer[X], bias, y *Buffer[Y], fusion Fusion[X]) (qk_gemm_args, error) {
	args, err := describeProduct(w, x, bias, y, 0)
	if gain := fusion.NormGain; err == nil && gain != nil {
		args.norm_gain, err = gain.address, gain.require("NormGain", w.context, w.format.K)
	}
	args.norm_eps, args.activation = fusion.NormEps, int32(fusion.Activation)
	args.alpha, args.limit = fusion.Alpha, fusion.Limit
	args.x_precision = int64(fusion.XPrecision)
	if fusion.AddToY {
		args.addend = args.y
	}
	return args, err
}
