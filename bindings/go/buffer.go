package qkernels

import (
	"errors"
	"runtime"
	"unsafe"
)

// Buffer is an array in the memory of a context's device.
type Buffer[T Element] struct {
	context *Context // nil once closed
	address uintptr
	length  int
}

// Upload copies values to the device.
func Upload[T Element](c *Context, values []T) (*Buffer[T], error) {
	if err := c.requireOpen(); err != nil {
		return nil, err
	}
	return upload(c, values)
}

func upload[T Element](c *Context, values []T) (*Buffer[T], error) {
	b, err := allocate[T](c, len(values))
	if err != nil {
		return nil, err
	}
	if err := b.Write(values); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func allocate[T Element](c *Context, length int) (*Buffer[T], error) {
	b := &Buffer[T]{length: length}
	if err := qk_allocate(c.handle, b.size(), &b.address); err != nil {
		return nil, err
	}
	b.context = c.retain()
	return b, nil
}

// Len tells the number of elements.
func (b *Buffer[T]) Len() int { return b.length }

// Write replaces every element, after the products enqueued so far.
func (b *Buffer[T]) Write(values []T) error {
	if err := requireLength("values", len(values), b.length); err != nil {
		return err
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	return b.copy(b.address, pinned(&pins, values))
}

// Read waits for the products enqueued so far, and copies the elements to the host.
func (b *Buffer[T]) Read() ([]T, error) {
	values := make([]T, b.length)
	var pins runtime.Pinner
	defer pins.Unpin()
	if err := b.copy(pinned(&pins, values), b.address); err != nil {
		return nil, err
	}
	return values, nil
}

// Close waits for the device, and frees the memory.
func (b *Buffer[T]) Close() error {
	c := b.context
	if c == nil {
		return nil
	}
	b.context = nil
	return errors.Join(qk_free(c.handle, b.address), c.release())
}

func (b *Buffer[T]) size() int64 { return int64(b.length) * int64(sizeOf[T]()) }

func (b *Buffer[T]) copy(to, from uintptr) error {
	if b.context == nil {
		return invalid("the buffer is closed")
	}
	if err := qk_copy(b.context.handle, to, from, b.size(), defaultStream); err != nil {
		return err
	}
	return qk_wait(b.context.handle, defaultStream) // a bad index is left for Synchronize
}

// require checks an operand of a product.
func (b *Buffer[T]) require(name string, c *Context, shape ...int) error {
	if b.context != c {
		return invalid("%s is closed, or is not from the context of what it is given to", name)
	}
	return requireLength(name, b.length, shape...)
}

// pinned gives the address of a slice's elements, which stay there until they are unpinned.
func pinned[T Element](pins *runtime.Pinner, values []T) uintptr {
	if len(values) == 0 {
		return 0
	}
	pins.Pin(&values[0])
	return uintptr(unsafe.Pointer(&values[0]))
}
