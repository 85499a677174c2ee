package qkernels

import "errors"

// MatMul gives x * W^T for x of [m, K] on the host. It copies both ways, and waits.
func MatMul[Y, X Float](w *Weights, x []X) ([]Y, error) { return multiply[Y](w, x, 0) }

// MatMulTransposed likewise gives x * W, for x of [m, N].
func MatMulTransposed[Y, X Float](w *Weights, x []X) ([]Y, error) {
	return multiply[Y](w, x, _QK_GEMM_TRANSPOSED)
}

// Gemm enqueues y = x * W^T + bias, for x of [m, K], y of [m, N], and a bias of [N] or nil.
func Gemm[X, Y Float](w *Weights, x *Buffer[X], bias, y *Buffer[Y]) error {
	return enqueue(w, x, bias, y, 0)
}

// GemmTransposed likewise enqueues y = x * W + bias, in which N and K change places.
func GemmTransposed[X, Y Float](w *Weights, x *Buffer[X], bias, y *Buffer[Y]) error {
	return enqueue(w, x, bias, y, _QK_GEMM_TRANSPOSED)
}

func multiply[Y, X Float](w *Weights, x []X, flags uint64) ([]Y, error) {
	m, outputs, err := w.resultShape(len(x), flags)
	if err != nil {
		return nil, err
	}
	input, err := upload(w.context, x)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	return compute(w.context, m*outputs, func(y *Buffer[Y]) error { return enqueue(w, input, nil, y, flags) })
}

func enqueue[X, Y Float](w *Weights, x *Buffer[X], bias, y *Buffer[Y], flags uint64) error {
	args, err := describeProduct(w, x, bias, y, flags)
	if err != nil {
		return err
	}
	return qk_gemm(w.handle, &args, defaultStream)
}

// describeProduct checks the buffers.
func describeProduct[X, Y Float](w *Weights, x *Buffer[X], bias, y *Buffer[Y], flags uint64) (qk_gemm_args, error) {
	if x == nil || y == nil {
		return qk_gemm_args{}, invalid("x or y is nil")
	}
	m, outputs, err := w.resultShape(x.length, flags)
	if err != nil {
		return qk_gemm_args{}, err
	}
	args := qk_gemm_args{struct_size: sizeOf[qk_gemm_args](), m: int64(m), x: x.address, y: y.address,
		x_type: typeOf[X](), y_type: typeOf[Y](), bias_type: typeOf[Y](), flags: flags}
	err = errors.Join(x.require("x", w.context, x.length), y.require("y", w.context, m, outputs))
	if bias != nil {
		sums := outputs
		if w.gated {
			sums = w.format.N
		}
		args.bias = bias.address
		err = errors.Join(err, bias.require("bias", w.context, sums))
	}
	return args, err
}

// Dequantize gives W as floats, [N, K].
func Dequantize[T Float](w *Weights) ([]T, error) {
	if err := w.requireOpen(); err != nil {
		return nil, err
	}
	return compute(w.context, w.format.N*w.format.K, func(b *Buffer[T]) error {
		out := describe[T](b.address, w.format.N, w.format.K)
		return qk_dequantize(w.handle, &out, defaultStream)
	})
}

// resultShape tells the shape of y for an x of this length.
func (w *Weights) resultShape(length int, flags uint64) (m, outputs int, err error) {
	if err := w.requireOpen(); err != nil {
		return 0, 0, err
	}
	inputs, outputs := w.format.K, w.format.N
	if flags&_QK_GEMM_TRANSPOSED != 0 {
		inputs, outputs = outputs, inputs
	} else if w.gated {
		outputs /= 2
	}
	m, err = rows("x", length, inputs)
	return m, outputs, err
}

// compute has a buffer filled on the device, and reads it.
func compute[T Float](c *Context, length int, fill func(*Buffer[T]) error) ([]T, error) {
	b, err := allocate[T](c, length)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	if err := fill(b); err != nil {
		return nil, err
	}
	return b.Read()
}
