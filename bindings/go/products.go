package qkernels

import (
	"errors"
	"unsafe"
)

// MatMul gives x * W^T for x of [m, K] on the host. It copies both ways, and waits.
func MatMul[Y Float, X Activation](w *Weights, x []X) ([]Y, error) {
	m, err := w.rowsOf(len(x))
	if err != nil {
		return nil, err
	}
	input, err := upload(w.context, x)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	return compute(w, m*w.format.N, func(y *Buffer[Y]) error { return Gemm(w, input, nil, y) })
}

// Gemm enqueues y = x * W^T + bias, for x of [m, K], y of [m, N], and a bias of [N] or nil.
func Gemm[X Activation, Y Float](w *Weights, x *Buffer[X], bias, y *Buffer[Y]) error {
	if x == nil || y == nil {
		return invalid("x or y is nil")
	}
	m, err := w.rowsOf(x.length)
	if err != nil {
		return err
	}
	args := gemmArgs{structSize: sizeOf[gemmArgs](), m: int64(m), x: x.address, y: y.address,
		xType: typeOf[X](), yType: typeOf[Y](), biasType: typeOf[Y]()}
	err = errors.Join(x.require("x", w.context, m, w.format.K), y.require("y", w.context, m, w.format.N))
	if bias != nil {
		args.bias = bias.address
		err = errors.Join(err, bias.require("bias", w.context, w.format.N))
	}
	if err != nil {
		return err
	}
	return qk.gemm.call(w.handle, uintptr(unsafe.Pointer(&args)), defaultStream)
}

// Dequantize gives W as floats, [N, K].
func Dequantize[T Float](w *Weights) ([]T, error) {
	if err := w.requireOpen(); err != nil {
		return nil, err
	}
	return compute(w, w.format.N*w.format.K, func(b *Buffer[T]) error {
		out := describe[T](b.address, w.format.N, w.format.K)
		return qk.dequantize.call(w.handle, uintptr(unsafe.Pointer(&out)), defaultStream)
	})
}

// rowsOf tells m for an x of this length.
func (w *Weights) rowsOf(length int) (int, error) {
	if err := w.requireOpen(); err != nil {
		return 0, err
	}
	return rows("x", length, w.format.K)
}

// compute has a buffer filled on the device, and reads it.
func compute[T Float](w *Weights, length int, fill func(*Buffer[T]) error) ([]T, error) {
	b, err := allocate[T](w.context, length)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	if err := fill(b); err != nil {
		return nil, err
	}
	return b.Read()
}
