package qkernels

import "errors"

// Matrix is the name of a checkpoint's layer, or the tensors of a layout.
type Matrix interface{ string | []Tensor }

// Expert is one expert. Gate is empty if the experts are not gated.
type Expert[M Matrix] struct {
	Gate, Up, Down             M
	GateBias, UpBias, DownBias []float32 // or nil
}

// Projection is one of an expert's two packed matrices.
type Projection int32

// The rows of any gate come before up's.
const (
	ProjectionUp   Projection = _QK_PROJECTION_UP
	ProjectionDown Projection = _QK_PROJECTION_DOWN
)

// Mixture is what a layer's experts compute. docs/experts.md has the promises.
type Mixture struct {
	Activation    Activation
	Alpha, Limit  float64 // as in Fusion
	WeightOnInput bool    // the router's weight multiplies an expert's input, and not its output
}

// Routing is the router's choices for each token. An id of -1 is skipped.
type Routing[I Index] struct {
	IDs       *Buffer[I]       // [tokens, TopK]
	Weights   *Buffer[float32] // likewise
	TopK      int
	ExpertMap *Buffer[int32] // for expert parallelism: each id's place among these experts, or -1; else nil
}

// MoEOptions say what else RunExperts does. The zero value is nothing.
type MoEOptions struct {
	AddToY     bool       // adds the result to y, as to the output of shared experts
	Unsummed   bool       // y has a row for each of a token's choices, and none are added up
	XPrecision XPrecision // for the inputs of both products
}

// Experts is the experts of one layer, packed for one device.
type Experts struct {
	context *Context // nil once closed
	handle  uintptr
	hidden  int
}

// stacker describes some matrices as one, with these flags.
type stacker[M Matrix] func(flags uint64, matrices ...M) *qk_pack_args

func (in *inputs) stacker(layout Layout, params Params) stacker[[]Tensor] {
	return func(flags uint64, matrices ...[]Tensor) *qk_pack_args {
		return in.matrices(layout, params, flags, matrices...)
	}
}

// PackExperts packs the experts of one layer. They stay usable after Close.
func (k *Checkpoint) PackExperts(c *Context, experts []Expert[string], mixture Mixture) (*Experts, error) {
	d := descriptions{checkpoint: k}
	defer d.release()
	return packExperts(c, &d.inputs, d.layers, experts, mixture)
}

// ImportExperts packs the experts of one layer from their tensors, as they are.
func ImportExperts(c *Context, layout Layout, params Params, experts []Expert[[]Tensor], mixture Mixture) (*Experts, error) {
	var in inputs
	defer in.pins.Unpin()
	return packExperts(c, &in, in.stacker(layout, params), experts, mixture)
}

func packExperts[M Matrix](c *Context, in *inputs, stack stacker[M], experts []Expert[M], mixture Mixture) (*Experts, error) {
	if len(experts) == 0 {
		return nil, invalid("there are no experts")
	}
	each := make([]qk_expert, len(experts))
	in.pins.Pin(&each[0])
	for i, expert := range experts {
		each[i] = expert.describe(in, stack)
	}
	if err := errors.Join(c.requireOpen(), in.err); err != nil {
		return nil, err
	}
	args := qk_experts_args{struct_size: sizeOf[qk_experts_args](), count: saturate(len(each)), experts: &each[0],
		activation: int32(mixture.Activation), alpha: mixture.Alpha, limit: mixture.Limit}
	if mixture.WeightOnInput {
		args.flags = _QK_EXPERTS_WEIGHT_ON_INPUT
	}
	e := &Experts{}
	if err := qk_pack_experts(c.handle, &args, defaultStream, &e.handle); err != nil {
		return nil, err
	}
	e.context = c.retain()
	info := qk_experts_info{struct_size: sizeOf[qk_experts_info]()}
	if err := qk_get_experts_info(e.handle, &info); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.hidden = int(info.hidden_size)
	return e, nil
}

func (e Expert[M]) describe(in *inputs, stack stacker[M]) qk_expert {
	flags, upper := uint64(_QK_WEIGHTS_GATED), []M{e.Gate, e.Up}
	if len(e.Gate) == 0 {
		flags, upper = 0, upper[1:]
	}
	return qk_expert{struct_size: sizeOf[qk_expert](), up: stack(flags, upper...), down: stack(0, e.Down),
		gate_bias: in.bias(e.GateBias), up_bias: in.bias(e.UpBias), down_bias: in.bias(e.DownBias)}
}

func (in *inputs) bias(values []float32) *qk_tensor {
	if values == nil {
		return nil
	}
	tensor := describe[float32](pinned(&in.pins, values), len(values))
	in.pins.Pin(&tensor)
	return &tensor
}

// HiddenSize tells the columns of x and of y.
func (e *Experts) HiddenSize() int { return e.hidden }

// Replace gives one expert new tensors, which must fit the layer's formats, after the work enqueued
// so far. A refusal changes nothing. No other goroutine may be using the experts.
func (e *Experts) Replace(index int, layout Layout, params Params, expert Expert[[]Tensor]) error {
	var in inputs
	defer in.pins.Unpin()
	described := expert.describe(&in, in.stacker(layout, params))
	if err := errors.Join(e.requireOpen(), in.err); err != nil {
		return err
	}
	return qk_pack_expert(e.handle, saturate(index), &described, defaultStream)
}

// Weights gives one matrix of one expert, where it lies. Close it as any weights.
func (e *Experts) Weights(index int, projection Projection) (*Weights, error) {
	if err := e.requireOpen(); err != nil {
		return nil, err
	}
	return adopt(e.context, func(handle *uintptr) error {
		return qk_get_expert_weights(e.handle, saturate(index), int32(projection), handle)
	})
}

// RunExperts enqueues y = the weighted sum of each token's experts. A bad id is skipped, and on a GPU
// fails the next Synchronize in place of this call.
func RunExperts[X, Y Float, I Index](e *Experts, x *Buffer[X], routing Routing[I], y *Buffer[Y], options MoEOptions) error {
	args, err := describeMoE(e, x, routing, y, options)
	if err != nil {
		return err
	}
	return qk_moe(e.handle, &args, defaultStream)
}

// PlanExperts tells what RunExperts would do.
func PlanExperts[X, Y Float, I Index](e *Experts, x *Buffer[X], routing Routing[I], y *Buffer[Y], options MoEOptions) (Plan, error) {
	args, err := describeMoE(e, x, routing, y, options)
	if err != nil {
		return Plan{}, err
	}
	return askPlan(func(plan *qk_gemm_plan) error { return qk_plan_moe(e.handle, &args, plan) })
}

// describeMoE checks the buffers.
func describeMoE[X, Y Float, I Index](e *Experts, x *Buffer[X], routing Routing[I], y *Buffer[Y], options MoEOptions) (qk_moe_args, error) {
	if x == nil || y == nil || routing.IDs == nil || routing.Weights == nil {
		return qk_moe_args{}, invalid("x, y, IDs or Weights is nil")
	}
	tokens, err := rows("x", x.length, e.hidden)
	if err := errors.Join(e.requireOpen(), err); err != nil {
		return qk_moe_args{}, err
	}
	args := qk_moe_args{struct_size: sizeOf[qk_moe_args](), x_type: typeOf[X](), y_type: typeOf[Y](), id_type: typeOf[I](),
		top_k: saturate(routing.TopK), tokens: int64(tokens), x: x.address, y: y.address,
		ids: routing.IDs.address, weights: routing.Weights.address, x_precision: int64(options.XPrecision)}
	yShape := []int{tokens, e.hidden}
	if options.Unsummed {
		args.flags, yShape = _QK_MOE_UNSUMMED, []int{tokens, routing.TopK, e.hidden}
	}
	if options.AddToY {
		args.addend = args.y
	}
	err = errors.Join(x.require("x", e.context, x.length), y.require("y", e.context, yShape...),
		routing.IDs.require("IDs", e.context, tokens, routing.TopK),
		routing.Weights.require("Weights", e.context, tokens, routing.TopK))
	if places := routing.ExpertMap; places != nil {
		args.expert_map, args.map_length = places.address, int64(places.length)
		err = errors.Join(err, places.require("ExpertMap", e.context, max(places.length, 1)))
	}
	return args, err
}

func (e *Experts) requireOpen() error {
	if e.context == nil {
		return invalid("the experts are closed")
	}
	return nil
}

// Close waits for the device, and frees the experts.
func (e *Experts) Close() error {
	c := e.context
	if c == nil {
		return nil
	}
	e.context = nil
	return errors.Join(qk_destroy_experts(e.handle), c.release())
}
