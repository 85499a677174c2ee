package qkernels

import (
	"errors"
	"fmt"
)

// GatherRows gives the rows W[indices], for indices on the host. It copies both ways, and waits.
func GatherRows[Y Float, I Index](w *Weights, indices []I) ([]Y, error) {
	if err := w.requireOpen(); err != nil {
		return nil, err
	}
	for i, index := range indices { // checked here, since the device would tell whoever synchronizes next
		if index < 0 || int(index) >= w.format.N {
			return nil, &Error{BadIndex, fmt.Sprintf("indices[%d] is %d, but there are %d rows", i, index, w.format.N)}
		}
	}
	given, err := upload(w.context, indices)
	if err != nil {
		return nil, err
	}
	defer given.Close()
	return compute(w.context, len(indices)*w.format.K, func(y *Buffer[Y]) error { return GatherRowsInto(w, given, y) })
}

// GatherRowsInto enqueues y = W[indices]. A bad index gives zeros, and on a GPU fails the next
// Synchronize in place of this call.
func GatherRowsInto[I Index, Y Float](w *Weights, indices *Buffer[I], y *Buffer[Y]) error {
	if indices == nil || y == nil {
		return invalid("indices or y is nil")
	}
	count := indices.length
	err := errors.Join(w.requireOpen(), indices.require("indices", w.context, count),
		y.require("y", w.context, count, w.format.K))
	if err != nil {
		return err
	}
	args := qk_gather_args{struct_size: sizeOf[qk_gather_args](), index_type: typeOf[I](), y_type: typeOf[Y](),
		index_count: int64(count), indices: indices.address, y: y.address}
	return qk_gather_rows(w.handle, &args, defaultStream)
}
