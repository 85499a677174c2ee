package qkernels

import "errors"

// Expert names one expert's layers in a checkpoint. Gate is empty if the experts are not gated.
type Expert struct {
	Gate, Up, Down             string
	GateBias, UpBias, DownBias []float32 // or nil
}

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

// Experts is the experts of one layer, packed for one device.
type Experts struct {
	context *Context // nil once closed
	handle  uintptr
	hidden  int
}

// PackExperts packs the experts of one layer. They stay usable after Close.
func (k *Checkpoint) PackExperts(c *Context, experts []Expert, mixture Mixture) (*Experts, error) {
	if err := c.requireOpen(); err != nil {
		return nil, err
	}
	if len(experts) == 0 {
		return nil, invalid("there are no experts")
	}
	d := descriptions{checkpoint: k}
	defer d.release()
	each := make([]qk_expert, len(experts))
	d.pins.Pin(&each[0])
	for i, expert := range experts {
		flags, upper := uint64(_QK_WEIGHTS_GATED), []string{expert.Gate, expert.Up}
		if expert.Gate == "" {
			flags, upper = 0, upper[1:]
		}
		each[i] = qk_expert{struct_size: sizeOf[qk_expert](), up: d.layers(flags, upper...), down: d.layers(0, expert.Down),
			gate_bias: d.bias(expert.GateBias), up_bias: d.bias(expert.UpBias), down_bias: d.bias(expert.DownBias)}
	}
	if d.err != nil {
		return nil, d.err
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
	down, err := d.build(c, func(handle *uintptr) error {
		return qk_get_expert_weights(e.handle, 0, _QK_PROJECTION_DOWN, handle)
	})
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	defer down.Close()
	e.hidden = down.format.N
	return e, nil
}

func (d *descriptions) bias(values []float32) *qk_tensor {
	if values == nil {
		return nil
	}
	tensor := describe[float32](pinned(&d.pins, values), len(values))
	d.pins.Pin(&tensor)
	return &tensor
}

// HiddenSize tells the columns of x and of y.
func (e *Experts) HiddenSize() int { return e.hidden }

// RunExperts enqueues y = the weighted sum of each token's experts, which addToY adds to what is there.
// A bad id is skipped, and on a GPU fails the next Synchronize in place of this call.
func RunExperts[X, Y Float, I Index](e *Experts, x *Buffer[X], routing Routing[I], y *Buffer[Y], addToY bool) error {
	if e.context == nil {
		return invalid("the experts are closed")
	}
	if x == nil || y == nil || routing.IDs == nil || routing.Weights == nil {
		return invalid("x, y, IDs or Weights is nil")
	}
	tokens, err := rows("x", x.length, e.hidden)
	if err != nil {
		return err
	}
	args := qk_moe_args{struct_size: sizeOf[qk_moe_args](), x_type: typeOf[X](), y_type: typeOf[Y](), id_type: typeOf[I](),
		top_k: saturate(routing.TopK), tokens: int64(tokens), x: x.address, y: y.address,
		ids: routing.IDs.address, weights: routing.Weights.address}
	err = errors.Join(x.require("x", e.context, x.length), y.require("y", e.context, x.length),
		routing.IDs.require("IDs", e.context, tokens, routing.TopK),
		routing.Weights.require("Weights", e.context, tokens, routing.TopK))
	if places := routing.ExpertMap; places != nil {
		args.expert_map, args.map_length = places.address, int64(places.length)
		err = errors.Join(err, places.require("ExpertMap", e.context, max(places.length, 1)))
	}
	if err != nil {
		return err
	}
	if addToY {
		args.addend = args.y
	}
	return qk_moe(e.handle, &args, defaultStream)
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
